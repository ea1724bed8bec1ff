"""Hypotheses such as those of the thesis's chapter 4, and their tests."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic.dataclasses import dataclass
from scipy import stats

from cfbench.analysis.ranking import Evaluation, by_seed
from cfbench.analysis.statistics import LEVEL, Alternative, t_bounds, t_test
from cfbench.report.sections import LABELLED, Section
from cfbench.report.tables import Cell, Row, Table, estimate_cell, interval_cell, p_cell, value_cell
from cfbench.report.wording import LOST, TOLD, listing, losses, seeds


@dataclass(frozen=True, config=LABELLED)
class Quantity:
    """For each of a learner's seeds, the sum of some summaries."""

    learner: str
    summaries: tuple[str, ...]


@dataclass(frozen=True, config=LABELLED)
class Hypothesis:
    """A claim that one quantity's mean is below, above or different from another's, or a number."""

    claim: str
    of: Quantity
    expect: Literal["less", "greater", "different"]
    than: float | Quantity

    @property
    def sides(self) -> list[Quantity]:
        """What has to be measured: `of`, and `than` unless it is a number."""
        return [side for side in (self.of, self.than) if isinstance(side, Quantity)]


def hypotheses_table(section: Section, hypotheses: Mapping[str, Hypothesis]) -> Table:
    """A row for each hypothesis in each group, with its test and verdict."""
    count = len(hypotheses) * len(section.groups)
    rows = [
        {"Group": group} | _test(name, hypothesis, evaluations, count)
        for group, evaluations in section.groups.items()
        for name, hypothesis in hypotheses.items()
    ]
    caption = (
        "t-tests, paired by seed where two quantities are compared, with Bonferroni's correction for "
        f"{count} test{'s' * (count != 1)}. Means have standard errors. The difference's "
        "interval is the test's own, so it leaves out zero just where the hypothesis holds. "
        "Where the thesis chose a step size, these use it."
    )
    return Table("Hypotheses", caption, rows, heads=("Group", "Hypothesis"), kept=("Verdict",))


def verdict(table: Table) -> str:
    """A sentence on which hypotheses hold."""
    rows = table.rows
    others = [f"{row['Hypothesis']} is {row['Verdict']}" for row in rows if row["Verdict"] != "holds"]
    held = f"{len(rows) - len(others)} of {len(rows)} hypotheses hold"
    return "; ".join(filter(None, [held, listing(others)])) + "."


def _test(name: str, hypothesis: Hypothesis, evaluations: list[Evaluation], count: int) -> Row:
    known = {each.label: (each.reference and each.reference.result) or each.result for each in evaluations}
    results = [known.get(side.learner) for side in hypothesis.sides]
    sides = list(zip(hypothesis.sides, results, strict=True))
    values = [
        np.sum([by_seed(results, summary)[place] for summary in side.summaries], 0)
        for place, side in enumerate(hypothesis.sides)
    ]
    other = values[1] if isinstance(hypothesis.than, Quantity) else hypothesis.than
    alternative: Alternative = "two-sided" if hypothesis.expect == "different" else hypothesis.expect
    p = float(np.minimum(1, count * t_test(values[0] - other, alternative)))
    told = {each.label for each in evaluations if each.told_of_task_ends}
    marks = TOLD * any(side.learner in told for side in hypothesis.sides)
    marks += LOST * any(losses(result, *side.summaries) for side, result in sides)
    return {
        "Hypothesis": name + marks,
        "Claim": hypothesis.claim,
        "Mean": _mean_cell(values[0]),
        "Against": _mean_cell(other) if isinstance(other, np.ndarray) else value_cell(other),
        "Difference": interval_cell(*t_bounds(values[0] - other, count, alternative)),
        "p": p_cell(p),
        "Verdict": "not tested" if np.isnan(p) else "holds" if p < LEVEL else "not shown",
        "Shared seeds": value_cell(int(np.isfinite(values[0] - other).sum())),
        "Seeds": "; ".join(dict.fromkeys(seeds(result, *side.summaries) for side, result in sides)),
    }


def _mean_cell(values: np.ndarray) -> Cell | str:
    good = values[np.isfinite(values)]
    return estimate_cell(good.mean(), stats.sem(good) if len(good) > 1 else np.nan) if len(good) else ""
