"""Where our YAML files are, and reading any as users save them, with the file and line of a mistake."""

import re
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from cfbench.errors import ConfigError

_PACKAGE = Path(__file__).parents[1]
_ROOT = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent  # a wheel, or a checkout

CONF_DIR = _ROOT / "conf"
STUDY_DIR = _ROOT / "multirun"

OCTAL = re.compile(r"[-+]?0[0_]*[1-7]_*[0-7][0-7_]*")  # 007 is 7 in any base
BASE_60 = re.compile(r"[-+]?[1-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?")


def read_yaml(path: Path) -> DictConfig:
    """A file's keys and values. Whatever is wrong with it is a `ConfigError` of one line."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            config = OmegaConf.load(file)
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: is not valid YAML ({error.problem}).") from error
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"{path}: cannot be read ({' '.join(str(error).split())}).") from error
    if not isinstance(config, DictConfig):
        raise ConfigError(f"{path}: must hold lines of KEY: VALUE, not a list.")
    _check_numbers(path, path.read_text(encoding="utf-8-sig"))
    return config


def _check_numbers(path: Path, text: str) -> None:
    """YAML 1.1 silently reads 010 as 8, and 1:30 as 90."""
    bare = (token for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken) and token.plain)
    for token in bare:
        if OCTAL.fullmatch(typed := token.value) or BASE_60.fullmatch(typed):
            fix = "Write one number" if ":" in typed else "Remove the leading zero"
            raise ConfigError(
                f"{path}, line {token.start_mark.line + 1}: YAML reads {typed} as {yaml.safe_load(typed)}. "
                f"{fix}, or write '{typed}' for text."
            )
