"""What a series' name says."""

import re
from collections.abc import Mapping
from typing import Any

PREFIX = re.compile(r"^(mean_|final_|phase_\d+[_/])")
STEPS = re.compile(r"(total|phase_\d+)_steps")


def metric_of(name: str, config: Mapping[str, Any]) -> str | None:
    """
    >>> metric_of("phase_2_accuracy_task_1", {"metrics": {"accuracy": {}, "retention": {}}})
    'accuracy'
    """
    metrics = sorted(config.get("metrics") or {}, key=len, reverse=True)
    forms = [name, PREFIX.sub("", name)]
    exact = (form for form in forms if form in metrics)
    extended = (metric for form in forms for metric in metrics if form.startswith(f"{metric}_"))
    return next(exact, None) or next(extended, None)


def better(name: str, config: Mapping[str, Any]) -> str | None:
    """`higher`, `lower`, or None where the metric does not say. Fewer steps are better."""
    if STEPS.fullmatch(name):
        return "lower"
    metric = metric_of(name, config)
    return config["metrics"][metric].get("better") if metric else None


def interval(name: str, config: Mapping[str, Any]) -> int | str:
    """How often the metric behind a summary or curve was measured."""
    metric = metric_of(name, config)
    return (config["metrics"][metric].get("every") or config["measure"]["every"]) if metric else 1


def split_phase(name: str) -> tuple[int, str]:
    """
    >>> split_phase("phase_2/accuracy_task_1"), split_phase("rmsve")
    ((2, 'accuracy_task_1'), (0, 'rmsve'))
    """
    match = re.fullmatch(r"phase_(\d+)[_/](.*)", name)
    return (int(match[1]), match[2]) if match else (0, name)
