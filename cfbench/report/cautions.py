"""What the reader of a section should be warned of."""

import json
from collections.abc import Iterator, Sequence

import numpy as np

from cfbench.report.entries import Entry, Section
from cfbench.report.ranking import Ranking
from cfbench.report.wording import learner_name, listing, losses, metric_name


def cautions(section: Section, rankings: Sequence[Ranking]) -> Iterator[str]:
    found: dict[str, list[str]] = {}
    for entry in section.entries:
        name = learner_name(entry.label) + (f" in {entry.group}" if entry.group else "")
        for caution, detail in [*_of_selection(entry), *_of_result(entry), *_of_outliers(entry, rankings)]:
            found.setdefault(caution, []).append(name + (f" ({detail})" if detail else ""))
    if unranked := [name for name in section.rank or () if all(each.summary != name for each in rankings)]:
        found["there is no good seed or no direction by which to rank"] = unranked
    if unlike := sorted({key for ranking in rankings for key in _unlike_settings(ranking.entries)}):
        found["the ranked learners face different problems, since they differ in"] = unlike
    return (f"{section.title}: {caution} {listing(names)}." for caution, names in found.items())


def _of_selection(entry: Entry) -> Iterator[tuple[str, str]]:
    if (selection := entry.selection) is None:
        return
    if failed := sum(trial.result is None for trial in selection.trials):
        yield "selection lacks jobs that failed for", str(failed)
    if selection.winner is None:
        yield "no tuned value had only good seeds, so nothing was evaluated for", ""
    elif selection.tied:
        yield f"several values tie exactly in {selection.by}, and the first was taken, for", ""
    elif selection.edges:
        edge = "the winner is at the edge of the grid, and a better value may lie beyond it, for"
        yield edge, listing(selection.edges)


def _of_result(entry: Entry) -> Iterator[tuple[str, str]]:
    if (result := entry.result) is None:
        if not (entry.selection and entry.selection.winner is None):
            yield "the job failed for", ""
    elif not result.outcome.ok.any():
        yield "there is no good seed, and so no mean, for", losses(result)
    elif losses(result):
        yield "means leave out seeds, which may flatter", f"{losses(result)} of {result.num_seeds}"
    elif result.num_seeds == 1:
        yield "one seed gives no interval or test for", ""


def _of_outliers(entry: Entry, rankings: Sequence[Ranking]) -> Iterator[tuple[str, str]]:
    """A seed that has all but diverged swamps the variance, so that no t-test can find a difference."""
    swamped = []
    for ranking in rankings:
        if entry in ranking.entries:
            sizes = np.abs(ranking.values[ranking.entries.index(entry)])
            if np.nanmax(sizes) > max(np.nansum(sizes) / 2, 10 * np.nanmedian(sizes)):
                swamped.append(metric_name(ranking.summary))
    if swamped:
        yield "one seed outweighs all the others, which blunts the tests, for", listing(swamped)


def _unlike_settings(entries: Sequence[Entry]) -> Iterator[str]:
    params = [entry.result.params for entry in entries if entry.result]
    for key in {key for own in params for key in own} - {"setting.target_period"}:  # that is the learner's
        if key.startswith("setting.") and len({json.dumps(own.get(key)) for own in params}) > 1:
            yield key
