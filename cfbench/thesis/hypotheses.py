"""Hypotheses such as those of the thesis's chapter 4, and their tests."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic.dataclasses import dataclass

from cfbench.analysis.ranking import Evaluation, by_seed
from cfbench.analysis.statistics import LEVEL, bootstrap, t_test
from cfbench.report.sections import LABELLED, Section
from cfbench.report.tables import Cell, Table, interval_cell, p_cell, value_cell
from cfbench.report.wording import listing, seeds


@dataclass(frozen=True, config=LABELLED)
class Quantity:
    """For each of a learner's seeds, the sum of some summaries."""

    learner: str
    summaries: tuple[str, ...]


@dataclass(frozen=True, config=LABELLED)
class Hypothesis:
    claim: str
    of: Quantity
    expect: Literal["less", "greater", "different"]
    than: float | Quantity

    @property
    def sides(self) -> list[Quantity]:
        """What has to be measured: `of`, and `than` unless it is a number."""
        return [side for side in (self.of, self.than) if isinstance(side, Quantity)]


def hypotheses_table(section: Section, hypotheses: Mapping[str, Hypothesis]) -> Table:
    count = len(hypotheses) * len(section.groups)
    rows = [
        {"Group": group, "Hypothesis": name} | _test(hypothesis, evaluations, count)
        for group, evaluations in section.groups.items()
        for name, hypothesis in hypotheses.items()
    ]
    caption = (
        "t-tests, paired by seed where two quantities are compared, with Bonferroni's correction for "
        f"{count} test{'s' * (count != 1)}. Means have 95% intervals. "
        "Where the thesis chose a step size, these use it."
    )
    return Table("Hypotheses", caption, rows)


def verdict(table: Table) -> str:
    """A sentence on which hypotheses hold."""
    rows = table.rows
    others = [f"{row['Hypothesis']} is {row['Verdict']}" for row in rows if row["Verdict"] != "holds"]
    held = f"{len(rows) - len(others)} of {len(rows)} hypotheses hold"
    return "; ".join(filter(None, [held, listing(others)])) + "."


def _test(hypothesis: Hypothesis, evaluations: list[Evaluation], count: int) -> dict[str, str | Cell]:
    known = {each.label: (each.reference and each.reference.result) or each.result for each in evaluations}
    results = [known.get(side.learner) for side in hypothesis.sides]
    values = [
        np.sum([by_seed(results, name)[place] for name in side.summaries], 0)
        for place, side in enumerate(hypothesis.sides)
    ]
    other = values[1] if isinstance(hypothesis.than, Quantity) else hypothesis.than
    alternative = "two-sided" if hypothesis.expect == "different" else hypothesis.expect
    p = float(np.minimum(1, count * t_test(values[0] - other, alternative)))
    return {
        "Claim": hypothesis.claim,
        "Mean": interval_cell(*bootstrap(values[0])),
        "Against": interval_cell(*bootstrap(other)) if isinstance(other, np.ndarray) else value_cell(other),
        "p": p_cell(p),
        "Verdict": "not tested" if np.isnan(p) else "holds" if p < LEVEL else "not shown",
        "Seeds": "; ".join(dict.fromkeys(map(seeds, results))),
    }
