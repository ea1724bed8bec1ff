"""The components that conf/ holds, and a short run of any of them."""

from functools import cache

from cfbench.config.build import build_job
from cfbench.config.compose import compose
from cfbench.config.reading import CONF_DIR

CAPS = {  # by a setting's key; a list is cut to this length
    "episodes": 20,
    "epochs": 1,
    "tasks": 2,
    "examples_per_task": 400,
    "probes_per_class": 1,
    "test_size": 20,
    "probe_size": 5,
    "rollouts": 2,
}
QUICKEST = ("setting=gymnasium", "setting.episodes=3")  # some 60 updates, for optimizers and methods


def options(group):
    return sorted(path.stem for path in (CONF_DIR / group).glob("*.yaml"))


def small_job(folder, *overrides):
    """Two seeds of a narrow network on a short stream, with every kind of reading taken."""
    values, choices = compose([*overrides, f"results_dir={folder}", "seed=7", "num_seeds=2", "device=cpu"])
    setting = values["setting"]
    for key, cap in CAPS.items():
        if setting.get(key):
            setting[key] = setting[key][:cap] if isinstance(setting[key], list) else min(setting[key], cap)
    values["model"]["hidden"] = [min(width, 32) for width in values["model"]["hidden"]]
    by_episode = "episodes" in setting
    performance = "rmsve" if by_episode else "running_accuracy"
    values["metrics"] = _metrics(performance)
    values["measure"]["every"] = 7 if by_episode else 60
    return build_job(values, choices)


@cache
def _metrics(performance):
    return compose([f"metrics=[{performance},activation_similarity,pairwise_interference]"])[0]["metrics"]
