"""Reading what earlier versions stored in today's terms. Only here are the names of series parsed."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from cfbench.run.outcome import Kind, Outcome, Series, step_count
from cfbench.settings.base import Axis

# Keys that say which seeds to run, where and how fast, and leave each seed's result alone.
INCIDENTAL = ("seed", "num_seeds", "results_dir", "data_dir", "setting.data_dir", "rerun", "threads")
# Keys that older records lack, with the values that mean what their absence did. Null and empty always do.
# A `_target_` of cfbench's goes by its last name.
ADDED_KEYS: dict[str, tuple[Any, ...]] = {"objective._target_": ("TD", "Classification")}


def config_digest(config: Mapping[str, Any]) -> str:
    """A hash of a record's config that is the same whichever version of the code it was run with."""
    values = {key: _comparable(key, value) for key, value in flatten(config)}
    kept = {
        key: value
        for key, value in values.items()
        if key not in INCIDENTAL and value not in (None, [], *ADDED_KEYS.get(key, ()))
    }
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()[:20]


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A config's values under dotted keys."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _comparable(key: str, value: Any) -> Any:
    if key.endswith("_target_") and str(value).startswith("cfbench."):
        return value.rpartition(".")[2]  # it may have moved to another module
    return int(value) if isinstance(value, float) and value.is_integer() else value


def with_series(outcome: Outcome, config: Mapping[str, Any]) -> Outcome:
    """The outcome with a series for every name, given the config of its record.

    A label that a user's function chose freely, and that begins with no metric's name, cannot be traced to
    its metric. It stands for a metric of its own, without a direction.
    """
    if outcome.series.keys() >= {*outcome.curves, *outcome.summaries}:
        return outcome
    metrics = config.get("metrics") or {}
    axis: Axis = "episode" if "episodes" in config.get("setting", {}) else "step"
    phases = _phases(outcome, metrics)

    def described(label: str, phase: str, kind: Kind) -> Series:
        owners = [name for name in metrics if f"{label}_".startswith(f"{name}_")]
        metric = max(owners, key=len, default=label)
        node = metrics.get(metric, {})
        every = node.get("every") or config.get("measure", {}).get("every", 1)
        return Series(metric, label, phase, kind, axis, node.get("better"), every, phases.get(phase, 0))

    def split(name: str, separator: str) -> tuple[str, str]:
        phase = max((each for each in phases if name.startswith(each + separator)), key=len, default="")
        return name.removeprefix(phase + separator) if phase else name, phase

    def summary(name: str) -> Series:
        label, phase = split(name, "_")
        prefix, _, rest = name.partition("_")
        if name in metrics:
            return described(name, "", "summary")
        if phase:
            return described(label, phase, "final")
        if not phases and prefix in ("final", "mean"):
            return described(rest, "", "final" if prefix == "final" else "mean")
        return described(name, "", "summary")

    counts = (step_count(phase, number, axis) for phase, number in {"": 0, **phases}.items())
    series = {name: described(*split(name, "/"), "curve") for name in outcome.curves}
    series |= {name: summary(name) for name in outcome.summaries}
    series |= {count.name: count for count in counts if count.name in outcome.summaries}
    return replace(outcome, series=series | outcome.series)


def _phases(outcome: Outcome, metrics: Mapping[str, Any]) -> dict[str, int]:
    """The named phases with their places. Each has a step count, and its curves have its name in front."""
    counted = [name.removesuffix("_steps") for name in outcome.summaries if name.endswith("_steps")]
    drawn = {name.partition("/")[0] for name in outcome.curves if "/" in name and name not in metrics}
    numbers = {name: name.removeprefix("phase_") for name in counted}
    named = [name for name in counted if name in drawn or numbers[name].isdecimal()]
    if all(numbers[name].isdecimal() for name in named):
        named.sort(key=lambda name: int(numbers[name]))
    return {name: place for place, name in enumerate(named, start=1)}
