"""Testing the hypotheses that a study states."""

import numpy as np

from cfbench.report.entries import Entry, Section, by_seed
from cfbench.report.layout import Hypothesis, Quantity
from cfbench.report.statistics import LEVEL, bootstrap, t_test
from cfbench.report.tables import Cell, Table, interval_cell, p_cell, value_cell
from cfbench.report.wording import listing, seeds


def hypotheses_table(section: Section) -> Table:
    count = len(section.hypotheses) * len(section.groups)
    rows = [
        {"Group": group, "Hypothesis": name} | _test(hypothesis, entries, count)
        for group, entries in section.groups.items()
        for name, hypothesis in section.hypotheses.items()
    ]
    caption = (
        "t-tests, paired by seed where two quantities are compared, with Bonferroni's correction for "
        f"{count} test{'s' * (count != 1)}. Means have 95% intervals. "
        "Where the thesis chose a step size, these use it."
    )
    return Table("Hypotheses", caption, rows)


def verdict(section: Section) -> tuple[str, str]:
    """The section's title, and a sentence on which hypotheses hold."""
    rows = hypotheses_table(section).rows
    others = [f"{row['Hypothesis']} is {row['Verdict']}" for row in rows if row["Verdict"] != "holds"]
    held = f"{len(rows) - len(others)} of {len(rows)} hypotheses hold"
    return section.title, "; ".join(filter(None, [held, listing(others)])) + "."


def _test(hypothesis: Hypothesis, entries: list[Entry], count: int) -> dict[str, str | Cell]:
    known = {entry.label: entry.published or entry.result for entry in entries}
    sides = [side for side in (hypothesis.of, hypothesis.than) if isinstance(side, Quantity)]
    results = [known.get(side.learner) for side in sides]
    values = [
        np.sum([by_seed(results, name)[place] for name in side.summaries], 0)
        for place, side in enumerate(sides)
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
