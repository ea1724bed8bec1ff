"""Tables of what selection tried, what it chose, and how sure the choice is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cfbench.report.entries import Entry, Section
from cfbench.report.selection import Selection
from cfbench.report.statistics import bootstrap
from cfbench.report.tables import Cell, Table, estimate_cell, value_cell
from cfbench.report.wording import learner_name, metric_name, seeds
from cfbench.results.averages import mean_summaries

Row = dict[str, str | Cell]


def tuning_tables(section: Section) -> list[Table]:
    tuned = [(entry, entry.selection) for entry in section.entries if entry.selection]
    if not tuned:
        return []
    keys = dict.fromkeys((key for _, selection in tuned for key in selection.trials[0].values), "")
    caption = (
        f"The values with the best {metric_name(str(tuned[0][1].by))}, among those with only good "
        "seeds. Wins is the share of resamples of the selection seeds in which they are best."
    )
    choices = [_who(entry) | keys | _choice(entry, selection) for entry, selection in tuned]
    trials = [_who(entry) | keys | row for entry, selection in tuned for row in _trials(selection)]
    return [
        Table("Selection", caption, choices),
        Table("Trials", "Everything that selection tried, as mean ± standard error.", trials, folded=True),
    ]


def _who(entry: Entry) -> Row:
    return {"Group": entry.group, "Learner": learner_name(entry.label)}


def _choice(entry: Entry, selection: Selection) -> Row:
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
    if entry.published_values:
        row |= {f"Author's {key}": cell for key, cell in _cells(entry.published_values).items()}
        row |= _against_author(selection, selection.winner, entry.published_values)
    return row | {"Note": f"at the edge of the grid of {', '.join(selection.edges)}" * bool(selection.edges)}


def _against_author(selection: Selection, winner: int, values: dict[str, Any]) -> Row:
    place = next((place for place, trial in enumerate(selection.trials) if trial.values == values), None)
    if place is None or place not in selection.losses:
        return {"Author's wins": "", "Author's choice": "not tried" if place is None else "ruled out"}
    gap = bootstrap(selection.losses[place] - selection.losses[winner])
    other = "not tested" if np.isnan(gap.low) else "worse" if gap.low > 0 else "cannot be told apart"
    verdict = "the same" if place == winner else other
    return {"Author's wins": _share(selection.wins[place]), "Author's choice": verdict}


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
