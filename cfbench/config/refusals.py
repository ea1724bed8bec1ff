"""Hydra's errors, each as one message that names the key and the fix."""

from collections.abc import Sequence

from hydra._internal.config_repository import IConfigRepository
from hydra.core.override_parser.types import Override
from hydra.errors import MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from cfbench.config.checked import suggest
from cfbench.errors import ConfigError


def composition_refused(
    choices: Sequence[str], repository: IConfigRepository, error: Exception
) -> ConfigError:
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group and (options := repository.get_group_options(group)):
            advice = f"Its file must be named {name}.yaml." if name in options else suggest(name, options)
            return ConfigError(f"{group}: there is none named {name!r}. {advice}")
    return ConfigError(f"{' '.join(choices) or 'config'}: {_cause(error)}")


def override_refused(override: Override, config: DictConfig, error: Exception) -> ConfigError:
    key = override.key_or_group
    if not isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError):
        return ConfigError(f"{key}: {_cause(error)}")
    if "/" in key:
        return ConfigError(f"{key}: there is no such group. Did you mean hydra/launcher?")
    path = str(error.__cause__.full_key or key)
    parent, _, name = path.rpartition(".")
    node = OmegaConf.select(config, parent)
    known = [str(each) for each in node if each != "_target_"] if isinstance(node, DictConfig) else []
    advice = suggest(name, known)
    if not parent and (homes := _groups_with(name, config)):
        advice = f"Did you mean {homes[0]}.{name}?"
    elif parent == "hydra.launcher" and not known:
        advice = "Choose a launcher first: hydra/launcher=joblib or hydra/launcher=slurm."
    elif parent == "method" and not known:
        advice = "Choose a method first, as in method=replay."
    elif parent and known and not advice.startswith("Did you mean"):
        advice += f" To pass another argument to its _target_, write +{key}=VALUE."
    return ConfigError(f"{path}: there is no such key. {advice}")


def _groups_with(name: str, config: DictConfig) -> list[str]:
    children = config.items_ex(resolve=False)
    return [str(key) for key, child in children if isinstance(child, DictConfig) and name in list(child)]


def _cause(error: BaseException) -> str:
    """Hydra often wraps the error that says something, and adds its search path or OmegaConf's details."""
    text = str(error.__cause__ or error)
    for appendix in ("Config search path:", "full_key:"):
        text = text.partition(appendix)[0]
    return " ".join(text.split())
