"""Results beside the thesis's, which are only ever compared with.

`published.csv` holds the cells of Tables 4.3 to 6.6 of Dylan R. Ashley, "Understanding Forgetting in
Artificial Neural Networks" (MSc thesis, University of Alberta, 2020).
"""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from importlib import resources

from cfbench.report.sections import Appendix, Section
from cfbench.report.tables import NumberCell, Row, Table, estimate_cell, value_cell
from cfbench.report.wording import learner_name, metric_name, seeds
from cfbench.results.result import Estimate, Result, mean_summaries

PUBLISHED_SEEDS = range(50, 550)
COLUMNS = ("table", "setting", "row", "metric", "mean", "sem", "published_mean", "published_sem")


@cache
def published_cells() -> list[dict[str, str]]:
    """The rows of `published.csv`, with numbers as the thesis prints them."""
    text = resources.files(__package__).joinpath("published.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


def is_published(label: str) -> bool:
    """Whether the thesis has a learner of this name. One that a user adds has no author's step size."""
    return any(cell["row"] == label for cell in published_cells())


@dataclass(frozen=True)
class Scoring:
    """Which published tables a comparison is held to, and how closely."""

    tables: tuple[str, ...]
    tolerance: float  # in published standard errors
    obstacle: str = ""  # why the results cannot be held to the published ones


@dataclass(frozen=True)
class Score:
    """One published cell beside our estimate of it."""

    cell: dict[str, str]  # a row of published.csv
    learner: str
    ours: Estimate
    result: Result | None
    scoring: Scoring

    @property
    def obstacle(self) -> str:
        """Why the cell is not scored. Only a mean over a curve depends on how often it is measured."""
        if self.scoring.obstacle or self.result is None:
            return self.scoring.obstacle
        if self.result.seeds != PUBLISHED_SEEDS:
            return "needs seeds 50 to 549"
        for series in self.result.outcome.series.values():
            if (
                series.every != 1
                and replace(series, kind="mean").name == self.cell["metric"]
                and not series.phase
            ):
                return f"{metric_name(self.cell['metric'])} is measured at intervals of {series.every}, not 1"
        return ""

    @property
    def gap(self) -> float:
        """In published standard errors, with our mean rounded as theirs was: some are printed as 0.0000."""
        if not math.isfinite(self.ours.mean):
            return math.nan
        mean, sem = Decimal(self.cell["mean"]), Decimal(self.cell["sem"])
        difference = Decimal(f"{self.ours.mean:.{len(self.cell['mean'].partition('.')[2])}f}") - mean
        return float(difference / sem) if sem else math.copysign(math.inf, difference) if difference else 0.0

    @property
    def verdict(self) -> str:
        """`within` or `outside` the tolerance, or `not scored`."""
        if self.obstacle:
            return "not scored"
        return "within" if abs(self.gap) <= self.scoring.tolerance else "outside"


def scores(sections: Mapping[Section, Scoring]) -> list[Score]:
    """A score for each published cell that a section's learner stands for, in the thesis's order."""
    found = []
    for cell in published_cells():
        for section, scoring in sections.items():
            for evaluation in section.evaluations:
                same = (evaluation.choices.get("setting"), evaluation.label) == (cell["setting"], cell["row"])
                if same and cell["table"] in scoring.tables:
                    result = evaluation.reference.result if evaluation.reference else None
                    means = mean_summaries(result.outcome) if result else {}
                    ours = means.get(cell["metric"], Estimate(math.nan, math.nan))
                    found.append(Score(cell, learner_name(evaluation), ours, result, scoring))
    return found


def scorecard(found: Sequence[Score]) -> Appendix:
    """The report's part on the replication, with `replication.csv`."""
    source = (
        "The published figures are from Dylan R. Ashley, “Understanding Forgetting in Artificial Neural "
        "Networks”, MSc thesis, University of Alberta, 2020. Every cell is in replication.csv."
    )
    tally, files = _tally(found), {"replication.csv": _replication(found)}
    return Appendix("Scorecard", ("Replication", tally), f"{tally} {source}", _tables(found), files)


def _replication(found: Sequence[Score]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for score in found:
        ours = ["" if math.isnan(value) else value for value in score.ours]
        writer.writerow(
            [*(score.cell[key] for key in COLUMNS[:4]), *ours, score.cell["mean"], score.cell["sem"]]
        )
    return text.getvalue()


def _tally(found: Sequence[Score]) -> str:
    verdicts = [score.verdict for score in found]
    skipped = verdicts.count("not scored")
    scored = f"{verdicts.count('within')} of {len(found) - skipped} scored cells are within tolerance."
    return " ".join([scored] * (skipped < len(found)) + [f"{skipped} cells are not scored."] * bool(skipped))


def _tables(found: Sequence[Score]) -> list[Table]:
    by_table: dict[str, list[Score]] = {}
    for score in found:
        by_table.setdefault(score.cell["table"], []).append(score)
    caption = (
        "Results at the author's step sizes against the published tables. A gap is our mean, rounded as "
        "the thesis's was, minus the published mean, in published standard errors."
    )
    cells = "Every published cell beside ours, as mean ± standard error."
    return [
        Table(
            "Scorecard",
            caption,
            [_table_row(name, each) for name, each in by_table.items()],
            heads=("Table",),
        ),
        Table(
            "Scorecard cells",
            cells,
            [_cell_row(score) for score in found],
            True,
            ("Table", "Row", "Metric"),
            ("Row",),
        ),
    ]


def _table_row(name: str, found: list[Score]) -> Row:
    scored = [score for score in found if not score.obstacle]
    row: Row = {
        "Table": name,
        "Setting": found[0].cell["setting"],
        "Cells": value_cell(len(found)),
    }
    row |= {"Within": "", "Tolerance": "", "Largest gap": ""}
    if scored:
        worst = max((abs(score.gap) for score in scored if not math.isnan(score.gap)), default=math.nan)
        row["Within"] = value_cell(sum(score.verdict == "within" for score in scored))
        row |= {
            "Tolerance": value_cell(found[0].scoring.tolerance),
            "Largest gap": NumberCell(f"{worst:.2f}", {"": worst}),
        }
    return row | {"Not scored": "; ".join(dict.fromkeys(score.obstacle for score in found if score.obstacle))}


def _cell_row(score: Score) -> Row:
    mean, sem = score.cell["mean"], score.cell["sem"]
    return {
        "Table": score.cell["table"],
        "Row": score.learner,
        "Metric": metric_name(score.cell["metric"]),
        "Ours": estimate_cell(*score.ours),
        "Published": NumberCell(f"{mean} ± {sem}", {"": float(mean), " sem": float(sem)}),
        "Gap": "" if score.obstacle else NumberCell(f"{score.gap:+.2f}", {"": score.gap}),
        "Verdict": score.verdict,
        "Seeds": seeds(score.result),
        "Why not scored": score.obstacle,
    }
