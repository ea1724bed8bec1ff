"""A section's tables: its means, what selection tried and chose, and the jobs behind them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cfbench.analysis.ranking import Evaluation, summary_names
from cfbench.analysis.selection import Selection
from cfbench.analysis.statistics import bootstrap
from cfbench.report.sections import Exhibit, Section, matching
from cfbench.report.tables import Cell, Table, estimate_cell, value_cell
from cfbench.report.wording import intervals, learner_name, metric_name, seeds
from cfbench.results.averages import mean_summaries
from cfbench.results.result import Result

Row = dict[str, str | Cell]


def means_table(exhibit: Exhibit, evaluations: Sequence[Evaluation]) -> Table | None:
    results = _results(evaluations)
    if not (names := matching(exhibit.show, summary_names([result for _, _, result in results]))):
        return None
    rows = []
    for group, label, result in results:
        means = mean_summaries(result.outcome) if result else {}
        row: dict[str, str | Cell] = {"Group": group, "Learner": learner_name(label)}
        row |= {metric_name(name): estimate_cell(*means[name]) if name in means else "" for name in names}
        rows.append(row | {"Seeds": seeds(result)})
    averaged = [name for name in names if name.startswith("mean_")]
    note = intervals([(label, result) for _, label, result in results], averaged)
    caption = f"{exhibit.caption} Mean ± standard error over the seeds that are ok.{note}"
    return Table(exhibit.name, caption.strip(), rows, folded=len(rows) > 40)


def jobs_table(evaluations: Sequence[Evaluation]) -> Table:
    rows = []
    for group, label, result in _results(evaluations):
        row: dict[str, str | Cell] = {"Group": group, "Learner": learner_name(label)}
        if result:
            row |= {"Step size": value_cell(result.params.get("optimizer.lr")), "Job": result.id}
            row |= {"Seeds": f"{result.seeds[0]} to {result.seeds[-1]}", "Engine": result.engine}
            row["Core-seconds"] = Cell(f"{result.cpu_seconds:.1f}", {"": result.cpu_seconds})
            row["Version"] = result.provenance.get("git_commit") or result.provenance.get("cfbench", "")
        rows.append(row | {"Outcome": seeds(result)})
    return Table(
        "Jobs", "The jobs behind this section. Each has its config in jobs/JOB.json.", rows, folded=True
    )


def _results(evaluations: Sequence[Evaluation]) -> list[tuple[str, str, Result | None]]:
    """Each evaluation's result, and then its reference's where selection chose another."""
    found = []
    for evaluation in evaluations:
        found.append((evaluation.group, evaluation.label, evaluation.result))
        if (other := evaluation.reference) and other.result and other.result is not evaluation.result:
            found.append(
                (evaluation.group, f"{evaluation.label} ({other.chooser}'s step size)", other.result)
            )
    return found


def tuning_tables(section: Section) -> list[Table]:
    tuned = [(evaluation, evaluation.selection) for evaluation in section.evaluations if evaluation.selection]
    if not tuned:
        return []
    keys = dict.fromkeys((key for _, selection in tuned for key in selection.trials[0].values), "")
    caption = (
        f"The values with the best {metric_name(str(tuned[0][1].by))}, among those with only good "
        "seeds. Wins is the share of resamples of the selection seeds in which they are best."
    )
    choices = [_who(evaluation) | keys | _choice(evaluation, selection) for evaluation, selection in tuned]
    trials = [_who(evaluation) | keys | row for evaluation, selection in tuned for row in _trials(selection)]
    return [
        Table("Selection", caption, choices),
        Table("Trials", "Everything that selection tried, as mean ± standard error.", trials, folded=True),
    ]


def _who(evaluation: Evaluation) -> Row:
    return {"Group": evaluation.group, "Learner": learner_name(evaluation.label)}


def _choice(evaluation: Evaluation, selection: Selection) -> Row:
    row: Row = {
        "Seeds": value_cell(
            max((each.result.num_seeds for each in selection.trials if each.result), default=0)
        ),
        "Wins": "",
        "Ruled out": f"{len(selection.trials) - len(selection.losses)} of {len(selection.trials)}",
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
    if place is None or place not in selection.losses:
        return {"wins": "", "choice": "not tried" if place is None else "ruled out"}
    gap = bootstrap(selection.losses[place] - selection.losses[winner])
    other = "not tested" if np.isnan(gap.low) else "worse" if gap.low > 0 else "cannot be told apart"
    verdict = "the same" if place == winner else other
    return {"wins": _share(selection.wins[place]), "choice": verdict}


def _trials(selection: Selection) -> Iterator[Row]:
    by = str(selection.by)
    for trial, wins in zip(selection.trials, selection.wins, strict=True):
        means = mean_summaries(trial.result.outcome) if trial.result else {}
        mean = estimate_cell(*means.get(by, (np.nan, np.nan)))
        yield _cells(trial.values) | {
            metric_name(by): mean,
            "Wins": _share(wins),
            "Seeds": seeds(trial.result),
        }


def _cells(values: dict[str, Any]) -> Row:
    return {key: value_cell(value) for key, value in values.items()}


def _share(share: float) -> str | Cell:
    return "" if np.isnan(share) else Cell(f"{share:.1%}", {"": share})
