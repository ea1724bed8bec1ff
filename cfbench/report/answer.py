"""The opening of a report: who is best by each metric, how sure that is, and what to beware of."""

import itertools
import json
from collections.abc import Iterator, Sequence

import numpy as np

from cfbench.analysis.ranking import Evaluation, Ranking
from cfbench.report.sections import Section
from cfbench.report.tables import Cell, Table, interval_cell, p_cell
from cfbench.report.wording import learner_name, listing, losses, metric_name, ranking_title, seeds

FEW = 8  # learners that fit across a page, and all of whose pairs are worth listing
MARKS = (
    "↑ higher is better; ↓ lower is better; † leaves out seeds that diverged, did not finish or were not run."
)


def findings(sections: Sequence[Section]) -> list[tuple[str, str]]:
    """For each place, a sentence on who leads by what."""
    return [
        (place, _finding(list(rankings)))
        for section in sections
        for place, rankings in itertools.groupby(section.rankings, section.place)
    ]


def leaders_table(sections: Sequence[Section]) -> Table:
    rows = []
    for section, ranking in _rankings(sections):
        row: dict[str, str | Cell] = {"Where": section.place(ranking), "Metric": ranking_title(ranking)}
        row |= {"Best mean": _marked(ranking.evaluations[0]), "Mean": interval_cell(*ranking.mean(0))}
        if len(ranking.evaluations) > 1:
            row |= {
                "Next": _marked(ranking.evaluations[1]),
                "Difference": interval_cell(*ranking.difference(0, 1)),
            }
            row["p"] = p_cell(ranking.p[0, 1])
        rows.append(row)
    caption = "The best mean by each metric, and its paired difference from the next, with 95% intervals."
    return Table("Leaders", f"{caption} {MARKS}", rows, folded=len(rows) > 16)


def ranks_table(sections: Sequence[Section]) -> Table:
    rankings = {ranking: section for section, ranking in _rankings(sections)}
    cells: dict[tuple[Ranking, str], str | Cell] = {
        (ranking, evaluation.label): _rank(ranking, evaluation)
        for ranking in rankings
        for evaluation in ranking.everyone
    }
    labels = list(dict.fromkeys(label for _, label in cells))
    rows: list[dict[str, str | Cell]]
    if len(labels) <= FEW:
        rows = [
            {"Where": section.place(ranking), "Metric": ranking_title(ranking)}
            | {learner_name(label): cells.get((ranking, label), "") for label in labels}
            for ranking, section in rankings.items()
        ]
    else:
        by_learner: dict[tuple[str, str], dict[str, str | Cell]] = {}
        for (ranking, label), cell in cells.items():
            section = rankings[ranking]
            blank: dict[str, str | Cell] = {"Where": section.place(ranking), "Learner": learner_name(label)}
            by_learner.setdefault((section.place(ranking), label), blank)[ranking_title(ranking)] = cell
        rows = list(by_learner.values())
    caption = (
        "A rank is one more than the number of learners that are significantly better: paired t-tests at "
        "0.05, with Holm's correction within each ranking. It is never above that of a better mean. "
        "= marks a shared rank."
    )
    return Table("Ranks", f"{caption} {MARKS}", rows, folded=len(rows) > 60)


def reversals_table(sections: Sequence[Section]) -> Table:
    """Each group's rankings against those of the first group in its section."""
    firsts: dict[tuple[str, str], Ranking] = {}
    rows: list[dict[str, str | Cell]] = []
    for section, ranking in _rankings(sections):
        first = firsts.setdefault((section.name, ranking.summary), ranking)
        if first is not ranking and (before := set(_wins(first))):
            now = list(_wins(ranking))
            flipped = [f"{winner} over {loser}" for winner, loser in now if (loser, winner) in before]
            row: dict[str, str | Cell] = {"Where": section.place(ranking), "Metric": ranking_title(ranking)}
            row |= {"Against": first.group, "Kept": f"{len(before.intersection(now))} of {len(before)}"}
            rows.append(row | {"Reversed": ", ".join(flipped) or "none"})
    caption = "How many of the first group's significant differences each group keeps, and which it reverses."
    return Table("Reversals", caption, rows)


def pairs_table(rankings: Sequence[Ranking]) -> Table:
    rows = []
    for ranking in rankings:
        count = len(ranking.evaluations)
        for first in range(count if count <= FEW else 1):
            for second in range(first + 1, count):
                row: dict[str, str | Cell] = {"Group": ranking.group, "Metric": ranking_title(ranking)}
                for column, place in (("First", first), ("Second", second)):
                    evaluation = ranking.evaluations[place]
                    row |= {
                        column: learner_name(evaluation.label),
                        f"{column}'s seeds": seeds(evaluation.result),
                    }
                row["Difference"] = interval_cell(*ranking.difference(first, second))
                rows.append(row | {"p": p_cell(ranking.p[first, second])})
    caption = (
        "First minus second on the good seeds that they share, with a 95% interval and Holm's corrected p. "
        f"Among more than {FEW} learners, only the best one's pairs are listed."
    )
    return Table("Paired differences", caption, rows, folded=True)


def _rankings(sections: Sequence[Section]) -> list[tuple[Section, Ranking]]:
    return [(section, ranking) for section in sections for ranking in section.rankings]


def _finding(rankings: list[Ranking]) -> str:
    tested = [ranking for ranking in rankings if ranking.ranks]
    if not tested:
        if len(rankings[0].everyone) == 1:
            return (
                f"{_marked(rankings[0].evaluations[0])} is the only learner, so there is nothing to compare."
            )
        if all(len(ranking.evaluations) == 1 for ranking in rankings):
            return (
                f"Only {_marked(rankings[0].evaluations[0])} has good seeds, so there is nothing to compare."
            )
        return "No two learners share two good seeds, so no difference can be tested."
    claims: dict[str, list[str]] = {}
    for ranking in tested:
        who = listing(_marked(evaluation) for evaluation in ranking.everyone if evaluation in ranking.leaders)
        claim = f"{who} {'is best' if len(ranking.leaders) == 1 else 'tie for best'}"
        claims.setdefault(claim if ranking.beats.any() else "no difference is significant", []).append(
            metric_name(ranking.summary)
        )
    sentence = "; ".join(f"by {listing(metrics)}, {claim}" for claim, metrics in claims.items())
    agreed = set.intersection(*(set(ranking.leaders) for ranking in tested))
    return f"B{sentence[1:]}.{'' if agreed else ' The metrics disagree: no learner is first by all of them.'}"


def _wins(ranking: Ranking) -> Iterator[tuple[str, str]]:
    for winner, loser in np.argwhere(ranking.beats):
        yield learner_name(ranking.evaluations[winner].label), learner_name(ranking.evaluations[loser].label)


def _rank(ranking: Ranking, evaluation: Evaluation) -> str:
    if evaluation not in ranking.ranks:
        return (
            "not tested" if evaluation in ranking.evaluations else losses(evaluation.result) or "not measured"
        )
    shared = list(ranking.ranks.values()).count(ranking.ranks[evaluation]) > 1
    return f"{ranking.ranks[evaluation]}{'=' * shared}{'†' * bool(losses(evaluation.result))}"


def _marked(evaluation: Evaluation) -> str:
    return learner_name(evaluation.label) + "†" * bool(losses(evaluation.result))


def cautions(section: Section) -> Iterator[str]:
    rankings = section.rankings
    found: dict[str, list[str]] = {}
    for evaluation in section.evaluations:
        name = learner_name(evaluation.label) + (f" in {evaluation.group}" if evaluation.group else "")
        for caution, detail in [
            *_of_selection(evaluation),
            *_of_result(evaluation),
            *_of_outliers(evaluation, rankings),
        ]:
            found.setdefault(caution, []).append(name + (f" ({detail})" if detail else ""))
    if unranked := [name for name in section.rank or () if all(each.summary != name for each in rankings)]:
        found["there is no good seed or no direction by which to rank"] = unranked
    if unlike := sorted({key for ranking in rankings for key in _unlike_settings(ranking.evaluations)}):
        found["the ranked learners face different problems, since they differ in"] = unlike
    return (f"{section.title}: {caution} {listing(names)}." for caution, names in found.items())


def _of_selection(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    if (selection := evaluation.selection) is None:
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


def _of_result(evaluation: Evaluation) -> Iterator[tuple[str, str]]:
    if (result := evaluation.result) is None:
        if not (evaluation.selection and evaluation.selection.winner is None):
            yield "the job failed for", ""
    elif not result.outcome.ok.any():
        yield "there is no good seed, and so no mean, for", losses(result)
    elif losses(result):
        yield "means leave out seeds, which may flatter", f"{losses(result)} of {result.num_seeds}"
    elif result.num_seeds == 1:
        yield "one seed gives no interval or test for", ""


def _of_outliers(evaluation: Evaluation, rankings: Sequence[Ranking]) -> Iterator[tuple[str, str]]:
    """A seed that has all but diverged swamps the variance, so that no t-test can find a difference."""
    swamped = []
    for ranking in rankings:
        if evaluation in ranking.evaluations:
            sizes = np.abs(ranking.values[ranking.evaluations.index(evaluation)])
            if np.nanmax(sizes) > max(np.nansum(sizes) / 2, 10 * np.nanmedian(sizes)):
                swamped.append(metric_name(ranking.summary))
    if swamped:
        yield "one seed outweighs all the others, which blunts the tests, for", listing(swamped)


def _unlike_settings(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    params = [evaluation.result.params for evaluation in evaluations if evaluation.result]
    for key in {key for own in params for key in own} - {"setting.target_period"}:  # that is the learner's
        if key.startswith("setting.") and len({json.dumps(own.get(key)) for own in params}) > 1:
            yield key
