"""Calling metrics once before a job is launched, so that a mistake in one costs no work."""

import numpy as np

from cfbench.engines.base import Engine
from cfbench.errors import ConfigError
from cfbench.metrics.base import Metric
from cfbench.run.experiment import Experiment
from cfbench.run.readings import Readings, by_label

SEEDS = (0, 1)  # two, so that a function that mixes seeds shows


def rehearse(experiment: Experiment, engine: Engine, names: list[str]) -> None:
    """Take the named curves after one tick of the stream."""
    stack, phase = engine.stack(SEEDS), next(experiment.setting.stream(SEEDS))
    stretch = phase.next_stretch(np.ones(len(SEEDS), np.int64))
    phase.advance(stretch, stack.learn(stretch)[0])
    readings = Readings(experiment.setting, phase, stack, np.arange(len(SEEDS)))
    for name in names:
        by_label(name, _measure(readings, name, experiment.metrics), len(SEEDS), experiment.metrics)


def _measure(readings: Readings, name: str, metrics: dict[str, Metric]) -> object:
    try:
        with np.errstate(all="ignore"):
            return readings.measure(metrics[name])
    except ConfigError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise ConfigError(
            f"metrics.{name}: a trial call failed with {type(error).__name__}: {error}. "
            "Check it against the readings in docs/metrics.md, which it must not change."
        ) from error
