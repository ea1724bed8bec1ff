"""A section's tables: its means, what selection tried and chose, and the jobs behind them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cfbench.analysis.ranking import Evaluation, summaries_of
from cfbench.analysis.selection import Selection
from cfbench.report.sections import Exhibit, Section, matching
from cfbench.report.tables import NumberCell, Row, Table, estimate_cell, value_cell
from cfbench.report.wording import learner_name, marked_name, measuring, metric_name, seeds
from cfbench.results.result import mean_summaries


def means_table(exhibit: Exhibit, evaluations: Sequence[Evaluation]) -> Table | None:
    """Each learner's mean of the summaries that the exhibit shows. None if no result has any of them."""
    shown = _with_references(evaluations)
    known = summaries_of(each.result for each in shown)
    if not (names := [series.name for series in matching(exhibit.show, known.values())]):
        return None
    rows = []
    for each in shown:
        means = mean_summaries(each.result.outcome) if each.result else {}
        row: Row = {"Group": each.group, "Learner": marked_name(each, *names)}
        row |= {metric_name(name): estimate_cell(*means[name]) if name in means else "" for name in names}
        rows.append(row | {"Seeds": seeds(each.result, *names)})
    note = measuring([(learner_name(each), each.result) for each in shown], names)
    caption = f"{exhibit.caption} Mean ± standard error over the seeds that are ok.{note}"
    return Table(
        exhibit.name, caption.strip(), rows, len(rows) > 40, kept=("Learner", *map(metric_name, names))
    )


def jobs_table(evaluations: Sequence[Evaluation]) -> Table:
    """The job behind each learner, with what ran it and how its seeds ended."""
    rows = []
    for each in _with_references(evaluations):
        row: Row = {"Group": each.group, "Learner": marked_name(each)}
        if result := each.result:
            row |= {"Step size": value_cell(result.params.get("optimizer.lr")), "Job": result.id}
            row |= {"Seeds": f"{result.seeds[0]} to {result.seeds[-1]}", "Engine": result.engine}
            row["Core-seconds"] = NumberCell(f"{result.cpu_seconds:.1f}", {"": result.cpu_seconds})
            row["Version"] = result.provenance.get("git_commit") or result.provenance.get("cfbench", "")
        rows.append(row | {"Outcome": seeds(result)})
    return Table(
        "Jobs", "The jobs behind this section. Each has its config in jobs/JOB.json.", rows, folded=True
    )


def _with_references(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Each evaluation, and then its reference where selection chose other values."""
    found = []
    for each in evaluations:
        found.append(each)
        if (other := each.reference) and other.result and other.result is not each.result:
            found.append(
                replace(each, label=f"{each.label} ({other.chooser}'s step size)", result=other.result)
            )
    return found


def tuning_tables(section: Section) -> list[Table]:
    """What selection chose and how sure that is, and all that it tried. Empty where nothing was tuned."""
    tuned = [(evaluation, evaluation.selection) for evaluation in section.evaluations if evaluation.selection]
    if not tuned:
        return []
    keys = dict.fromkeys((key for _, selection in tuned for key in selection.trials[0].values), "")
    caption = (
        f"The values with the best {metric_name(str(tuned[0][1].by))}, among those with only good "
        "seeds. Wins is the share of resamples of the selection seeds in which they are best."
    )
    choices = [_who(evaluation) | keys | _choice(evaluation, selection) for evaluation, selection in tuned]
    trials = [
        _who(evaluation) | keys | row
        for evaluation, selection in tuned
        for row in _trials(evaluation, selection)
    ]
    return [
        Table("Selection", caption, choices, kept=("Learner", *keys)),
        Table(
            "Trials",
            "Everything that selection tried, as mean ± standard error.",
            trials,
            True,
            ("Group", "Learner", *keys),
        ),
    ]


def _who(evaluation: Evaluation) -> Row:
    return {"Group": evaluation.group, "Learner": learner_name(evaluation)}


def _choice(evaluation: Evaluation, selection: Selection) -> Row:
    row: Row = {
        "Seeds": value_cell(
            max((each.result.num_seeds for each in selection.trials if each.result), default=0)
        ),
        "Wins": "",
        "Ruled out": f"{len(selection.trials) - len(selection.costs)} of {len(selection.trials)}",
    }
    if selection.winner is None:
        return row | {"Note": "nothing could be chosen"}
    row |= _cells(selection.trials[selection.winner].values) | {
        "Wins": _share(selection.wins[selection.winner])
    }
    if reference := evaluation.reference:
        cells = _cells(reference.values) | _against(selection, selection.winner, reference.values)
        row |= {f"{reference.chooser.capitalize()}'s {column}": cell for column, cell in cells.items()}
    return row | {"Note": f"at the edge of the grid of {', '.join(selection.edges)}" * bool(selection.edges)}


def _against(selection: Selection, winner: int, values: dict[str, Any]) -> Row:
    place = next((place for place, trial in enumerate(selection.trials) if trial.values == values), None)
    if place is None or place not in selection.costs:
        return {"wins": "", "choice": "not tried" if place is None else "ruled out"}
    gap = selection.shortfall(place)
    other = "not tested" if np.isnan(gap.low) else "worse" if gap.low > 0 else "cannot be told apart"
    verdict = "the same" if place == winner else other
    return {"wins": _share(selection.wins[place]), "choice": verdict}


def _trials(evaluation: Evaluation, selection: Selection) -> Iterator[Row]:
    by = str(selection.by)
    for trial, wins in zip(selection.trials, selection.wins, strict=True):
        means = mean_summaries(trial.result.outcome) if trial.result else {}
        mean = estimate_cell(*means.get(by, (np.nan, np.nan)))
        yield _cells(trial.values) | {
            "Learner": marked_name(replace(evaluation, result=trial.result), by),
            metric_name(by): mean,
            "Wins": _share(wins),
            "Seeds": seeds(trial.result, by),
        }


def _cells(values: dict[str, Any]) -> Row:
    return {key: value_cell(value) for key, value in values.items()}


def _share(share: float) -> str | NumberCell:
    return "" if np.isnan(share) else NumberCell(f"{share:.1%}", {"": share})
