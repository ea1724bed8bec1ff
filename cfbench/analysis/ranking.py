"""Ranking learners by one summary, with ties decided by paired tests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cfbench.analysis.names import PREFIX, better, metric_of
from cfbench.analysis.selection import Selection
from cfbench.analysis.statistics import LEVEL, Bounds, bootstrap, holm, t_test
from cfbench.results.result import Result
from cfbench.settings.base import Setting


@dataclass(frozen=True)
class Reference:
    """Someone else's choice of a learner's tuned values, to be shown beside selection's."""

    chooser: str  # who, as a word for tables
    values: dict[str, Any]
    result: Result | None  # at those values, if it was run


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One learner's result under its label, with the selection that led to it."""

    label: str
    choices: dict[str, str]  # from each config group
    result: Result | None  # None if its job failed, or selection left nothing to run
    group: str = ""
    selection: Selection | None = None
    setting: Setting | None = None
    reference: Reference | None = None


def by_group(evaluations: Sequence[Evaluation]) -> dict[str, list[Evaluation]]:
    groups: dict[str, list[Evaluation]] = {}
    for evaluation in evaluations:
        groups.setdefault(evaluation.group, []).append(evaluation)
    return groups


def summary_names(results: Sequence[Result | None]) -> list[str]:
    return list(dict.fromkeys(name for result in results if result for name in result.outcome.summaries))


def by_seed(results: Sequence[Result | None], summary: str) -> np.ndarray:
    """(results, seeds): a summary with a seed to each column, and NaN for one that is not good."""
    seeds = np.unique([seed for result in results if result for seed in result.outcome.seeds])
    values = np.full((len(results), len(seeds)), np.nan)
    for row, result in zip(values, results, strict=True):
        if result and summary in (outcome := result.outcome).summaries:
            good = outcome.ok & np.isfinite(outcome.summaries[summary])
            row[np.searchsorted(seeds, outcome.seeds[good])] = outcome.summaries[summary][good]
    return values


@dataclass(frozen=True, eq=False)
class Ranking:
    summary: str
    better: str
    everyone: list[Evaluation]
    evaluations: list[Evaluation]  # those with a good seed, best mean first
    values: np.ndarray  # (evaluations, seeds)

    @property
    def group(self) -> str:
        """The group within which these learners are ranked."""
        return self.everyone[0].group

    @cached_property
    def p(self) -> np.ndarray:
        """(evaluations, evaluations): two-sided paired t-tests, with Holm's correction over all the pairs."""
        count = len(self.evaluations)
        rows = [t_test(self.values[first] - self.values[first + 1 :]) for first in range(count)]
        p = np.full((count, count), np.nan)
        p[np.triu_indices(count, 1)] = holm(np.concatenate(rows))
        return np.fmin(p, p.T)

    @cached_property
    def beats(self) -> np.ndarray:
        """Whether the row's learner is significantly better than the column's, on the seeds they share."""
        sign = 1 if self.better == "higher" else -1
        ahead = np.array([sign * np.nansum(row - self.values, 1) > 0 for row in self.values])
        return ahead & (self.p < LEVEL)

    @cached_property
    def ranks(self) -> dict[Evaluation, int]:
        """One more than the number that beat each. A learner that no test could include has no rank.

        None ranks above a learner with a better mean, or it would gain from being too noisy to beat.
        """
        tested = ~np.isnan(self.p).all(0)
        beaten = np.maximum.accumulate(self.beats.sum(0))
        return {
            evaluation: 1 + int(beaten[place])
            for place, evaluation in enumerate(self.evaluations)
            if tested[place]
        }

    @property
    def leaders(self) -> list[Evaluation]:
        return [evaluation for evaluation, rank in self.ranks.items() if rank == min(self.ranks.values())]

    def mean(self, place: int) -> Bounds:
        return bootstrap(self.values[place])

    def difference(self, first: int, second: int) -> Bounds:
        return bootstrap(self.values[first] - self.values[second])


def ranked_summaries(evaluations: Sequence[Evaluation]) -> list[str]:
    """For each metric that has a direction: its summary, its mean and final value, or its last phase's."""
    results = [evaluation.result for evaluation in evaluations if evaluation.result]
    names = summary_names(results)
    last = max(
        (int(match[1]) for name in names if (match := re.match(r"phase_(\d+)_steps", name))), default=0
    )
    chosen = []
    for name in names:
        config = next(result.config for result in results if name in result.outcome.summaries)
        early = re.match(rf"phase_(?!{last}_)\d+_", name)
        # Accuracy on each task is what retention and its kin summarise.
        if metric_of(name, config) not in (None, "accuracy") and better(name, config) and not early:
            chosen.append(name)
    return sorted(chosen, key=lambda name: bool(PREFIX.match(name)))


def rank(evaluations: list[Evaluation], summary: str) -> Ranking | None:
    """None if no learner has a value of the summary, or it has no direction."""
    values = by_seed([evaluation.result for evaluation in evaluations], summary)
    present = np.flatnonzero(np.isfinite(values).any(1))
    result = evaluations[present[0]].result if len(present) else None
    if not (result and (direction := better(summary, result.config))):
        return None
    means = np.nanmean(values[present], 1)
    order = present[np.argsort(-means if direction == "higher" else means, kind="stable")]
    return Ranking(summary, direction, evaluations, [evaluations[place] for place in order], values[order])
