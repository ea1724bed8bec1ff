"""Naming a sweep, and naming its jobs by what differs between them."""

import hashlib
from collections.abc import Mapping, Sequence

from cfbench.config.overrides import parse
from cfbench.config.plain import for_the_record

INCIDENTAL = ("results_dir", "data_dir", "rerun", "threads")  # they do not say what a run is
# A run's name leads with the learner. The setting has a column of its own, and the rest tell stages apart.
FIRST = ("optimizer", "method", "methods", "optimizer.lr")
LAST = ("setting", "num_seeds", "seed", "measure.every", "metrics")
SELF_EVIDENT = ("setting", "optimizer", "method", "methods", "objective")  # an option needs no key before it


def sweep_name(arguments: Sequence[str]) -> str:
    """The swept keys and a hash of the overrides, so that resuming in any way keeps the name.

    >>> sweep_name(["setting=mnist", "optimizer=sgd,adam"])[:-6]
    'optimizer-'
    """
    swept = [parse(line).key_or_group for line in arguments if parse(line).is_sweep_override()]
    digest = hashlib.sha256(" ".join(sorted(_by_key(arguments).values())).encode()).hexdigest()
    return "-".join([*swept, digest[:6]])


def differing_keys(jobs: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The keys whose overrides are not the same in all the jobs."""
    overrides = [_by_key(job) for job in jobs]
    keys = dict.fromkeys(key for job in overrides for key in job)
    return tuple(key for key in keys if len({job.get(key) for job in overrides}) > 1)


def job_name(overrides: Sequence[str], keys: Sequence[str], choices: Mapping[str, str]) -> str:
    """The overrides of the keys that differ. A job that has none is named by all that it has.

    >>> choices = {"setting": "mnist", "optimizer": "adam"}
    >>> job_name(["seed=5", "optimizer.lr=0.1"], ["optimizer.lr"], choices)
    'optimizer.lr=0.1'
    >>> job_name(["seed=5", "setting=mnist"], [], choices)
    'setting=mnist optimizer=adam seed=5'
    """
    return " ".join(_naming_overrides(overrides, keys, choices).values())


def run_name(overrides: Sequence[str], keys: Sequence[str], choices: Mapping[str, str]) -> str:
    """`job_name` for MLflow, whose table shows some 22 characters: short, and with the learner first.

    >>> choices = {"setting": "mnist", "optimizer": "adam"}
    >>> overrides = ["seed=50", "setting=mnist", "optimizer=adam", "optimizer.lr=2**-8"]
    >>> run_name(overrides, ["seed", "optimizer", "optimizer.lr"], choices)
    'adam lr=2**-8 seed=50'
    >>> run_name(["seed=5"], [], choices)
    'adam mnist seed=5'
    """
    named = _naming_overrides(overrides, keys, choices)
    order = [*FIRST, *(key for key in named if key not in FIRST + LAST), *LAST]
    return " ".join(_short(key, named[key], [*keys, *named], choices) for key in order if key in named)


def _naming_overrides(
    overrides: Sequence[str], keys: Sequence[str], choices: Mapping[str, str]
) -> dict[str, str]:
    own = _by_key(overrides)
    always = {group: f"{group}={choices[group]}" for group in ("setting", "optimizer") if group in choices}
    return {key: line for key, line in own.items() if key in keys} or always | own


def _short(key: str, line: str, keys: Sequence[str], choices: Mapping[str, str]) -> str:
    """An option's bare name, or a value after the shortest end of its key that no other key has."""
    value = line.partition("=")[2]
    option = choices.get("method" if key == "methods" else key, value)
    if key in SELF_EVIDENT and option != "none" and not value.startswith("{"):
        return option
    parts = key.split(".")
    ends = (".".join(parts[-count:]) for count in range(1, len(parts)))
    others = [f".{other}" for other in keys if other != key]
    end = next((end for end in ends if not any(other.endswith(f".{end}") for other in others)), key)
    return f"{end}={value}" if value else line


def _by_key(overrides: Sequence[str]) -> dict[str, str]:
    """Each key's last override, without credentials."""
    lines = {}
    for line in overrides:
        override = parse(line)
        key, (left, sign, right) = override.key_or_group, line.lstrip("+").partition("=")
        if key not in INCIDENTAL and not override.is_hydra_override():
            value = override.value() if right.startswith("{") and not override.is_sweep_override() else right
            lines[key] = f"{left}{sign}{for_the_record(value, key)}"
    return lines
