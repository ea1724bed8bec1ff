"""Means and standard errors over the good seeds."""

from typing import NamedTuple

import numpy as np

from cfbench.run.outcome import STATUSES, Outcome


class Estimate(NamedTuple):
    """A mean over seeds, with its standard error."""

    mean: float
    sem: float  # NaN for a single seed


class MeanCurve(NamedTuple):
    """A curve's mean over seeds and its standard error, at each step that any seed reached."""

    steps: np.ndarray
    mean: np.ndarray
    sem: np.ndarray
    seeds: np.ndarray  # how many are behind each point


def seed_counts(outcome: Outcome) -> dict[str, int]:
    """How many seeds ended each way, as `seeds_ok` and so on."""
    return {f"seeds_{status}": int((outcome.status == status).sum()) for status in STATUSES}


def mean_summaries(outcome: Outcome) -> dict[str, Estimate]:
    """Empty if no seed is good."""
    if not outcome.ok.any():
        return {}
    estimates = {name: _average(values[outcome.ok]) for name, values in outcome.summaries.items()}
    return {name: Estimate(float(mean), float(sem)) for name, (mean, sem, _) in estimates.items()}


def mean_curves(outcome: Outcome) -> dict[str, MeanCurve]:
    """Each point averages the good seeds that were still in the phase."""
    curves = {}
    for name, curve in outcome.curves.items():
        mean, sem, count = _average(curve.values[outcome.ok])
        if (reached := count > 0).any():
            curves[name] = MeanCurve(curve.steps[reached], mean[reached], sem[reached], count[reached])
    return curves


@np.errstate(all="ignore")
def _average(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    present = ~np.isnan(values)
    count = present.sum(0)
    mean = np.nansum(values, 0) / count
    variance = np.where(present, (values - mean) ** 2, 0).sum(0) / (count - 1)
    return mean, np.sqrt(variance / count), count
