"""Taking the readings that metrics ask for, each at most once."""

from collections.abc import Container
from typing import Any

import numpy as np

from cfbench.engines.base import Stack
from cfbench.errors import ConfigError
from cfbench.metrics.base import Array, Metric
from cfbench.settings.base import Phase, Setting


class Readings:
    """Some of a stack's seeds at one moment. `cfbench.metrics.base` describes each reading."""

    def __init__(self, setting: Setting, phase: Phase, stack: Stack, who: np.ndarray) -> None:
        self.setting, self.phase, self.stack, self.who = setting, phase, stack, who
        self.taken: dict[str, Array] = {}

    def measure(self, metric: Metric) -> Any:
        for name in metric.readings:
            if name not in self.taken:
                self.taken[name] = self._take(name)
        readings = {name: self.taken[name] for name in metric.readings}
        if not metric.on_device:
            return metric.function(
                **{name: _read_only(self._to_numpy(value)) for name, value in readings.items()}
            )
        values = metric.function(**{name: self._to_device(value) for name, value in readings.items()})
        return self._to_numpy(values)

    def _take(self, name: str) -> Array:
        setting, stack, who = self.setting, self.stack, self.who
        match name:
            case "test_outputs":
                return stack.outputs(setting.test, who)
            case "test_predictions":
                return stack.predictions(setting.test, who)
            case "test_targets" | "test_values":
                return setting.test.targets
            case "test_tasks":
                return setting.test.tasks
            case "hidden":
                return stack.hidden(setting.probes, who)
            case "error_changes":
                return stack.error_changes(setting.probes, setting.probe_error, who)
        return self.phase.readings()[name][who]

    def _to_device(self, value: Any) -> Any:
        return self.stack.to_device(value) if isinstance(value, np.ndarray) else value

    def _to_numpy(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._to_numpy(item) for item in value]
        if isinstance(value, dict):
            return {name: self._to_numpy(item) for name, item in value.items()}
        return value if isinstance(value, np.ndarray) else self.stack.to_numpy(value)


def by_label(name: str, result: Any, seeds: int, taken: Container[str]) -> dict[str, np.ndarray]:
    """What a metric's function returned, under the labels that it is logged by."""
    labelled = result if isinstance(result, dict) else {name: result}
    for label, values in labelled.items():
        if label != name and label in taken:
            raise ConfigError(f"metrics.{name}: it returns {label!r}, which is another metric. Rename it.")
        if np.shape(values) != (seeds,):
            raise ConfigError(
                f"metrics.{name}: the function returned shape {np.shape(values)} for {seeds} seeds. "
                "Return one value for each seed, which is the first axis of its readings."
            )
    return {label: np.asarray(values) for label, values in labelled.items()}


def _read_only(reading: Any) -> Any:
    """Metrics share their readings, so none may change them."""
    if isinstance(reading, list):
        return [_read_only(layer) for layer in reading]
    return np.broadcast_to(reading, reading.shape)
