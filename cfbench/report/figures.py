"""The figures of a report. Each function gives a `Plot`, or None where there is nothing to draw."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cfbench.analysis.names import split_phase
from cfbench.analysis.ranking import Evaluation, Ranking, by_group, by_seed, summary_names
from cfbench.analysis.selection import STEP_SIZE, Selection, Trial
from cfbench.report.canvas import (
    Look,
    Palette,
    Plot,
    band,
    crosses,
    fit_scales,
    legend,
    metric_panels,
    panels,
)
from cfbench.report.sections import Exhibit, Section, matching
from cfbench.report.wording import intervals, learner_name, listing, losses, metric_name, ranking_title
from cfbench.results.averages import MeanCurve, mean_curves, mean_summaries
from cfbench.run.outcome import DIVERGED, Outcome

MOST_ROWS = 24
BASELINE: Look = {"color": "0.35", "linestyle": (0, (2, 2)), "linewidth": 1}
MARKS = "Standard errors are shaded. × marks a value at which a seed diverged, was unfinished or is missing."
RING = " A ring marks the selected value."


def intervals_plots(section: Section, palette: Palette) -> list[Plot]:
    """One for each protocol, since protocols put the same metric on different scales."""
    protocols: dict[str, list[Ranking]] = {}
    for ranking in section.rankings:
        protocols.setdefault(ranking.evaluations[0].choices["protocol"], []).append(ranking)
    return [
        _intervals_plot(section, "Intervals" + f", {protocol} protocol" * (len(protocols) > 1), each, palette)
        for protocol, each in protocols.items()
    ]


def _intervals_plot(section: Section, title: str, rankings: Sequence[Ranking], palette: Palette) -> Plot:
    places = _places(section, rankings)
    rows = list(dict.fromkeys(row for row, _ in places.values()))
    series = {name: evaluation.choices["optimizer"] for evaluation, (_, name) in places.items()}
    looks = dict(zip(series, palette.looks(list(series.values())), strict=True))
    titles = list(dict.fromkeys(ranking_title(ranking) for ranking in rankings))
    columns = len(titles) if len(titles) <= 4 else 3
    figure, grid = panels(len(titles), columns, 0.7 + len(rows) * (0.17 + 0.07 * len(series)))
    figure.set_figwidth(figure.get_figwidth() + 0.06 * min(40, max(map(len, rows))))
    for ranking in rankings:
        axes = grid[titles.index(ranking_title(ranking))]
        for place, evaluation in enumerate(ranking.evaluations):
            if evaluation in places:
                row, name = places[evaluation]
                look = looks[name] if name else palette.looks([evaluation.choices["optimizer"]])[0]
                y = rows.index(row) + 0.7 * ((list(series).index(name) + 0.5) / len(series) - 0.5)
                mean, low, high = ranking.mean(place)
                axes.plot([low, high], [y, y], color=look["color"])
                fill = "none" if losses(evaluation.result) else "full"
                axes.plot(mean, y, **look, markersize=4.5, markeredgewidth=0.8, fillstyle=fill)
    for place, (metric, axes) in enumerate(zip(titles, grid, strict=True)):
        labels = [textwrap.fill(row, 40) * (place % columns == 0) for row in rows]
        axes.set(xlabel=metric, yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.grid(False, axis="y")
        for row_number in range(1, len(rows), 2):
            axes.axhspan(row_number - 0.5, row_number + 0.5, color="0.96", linewidth=0, zorder=0)
    if any(series):
        legend(figure, {name: look | {"linestyle": "-"} for name, look in looks.items()})
    caption = "Means with 95% bootstrap intervals. ↑ higher is better; ↓ lower is better."
    caption += " A hollow mark leaves out seeds that were not good." * any(
        losses(each.result) for each in places
    )
    caption += f" Only the best {MOST_ROWS} by the first metric are drawn." * (
        len(rankings[0].evaluations) > MOST_ROWS
    )
    return Plot(title, caption, figure)


def _places(section: Section, rankings: Sequence[Ranking]) -> dict[Evaluation, tuple[str, str]]:
    """Each evaluation's row and series. Series are whichever of learners and groups set optimizers."""
    if len(section.groups) == 1:
        shown = (
            section.evaluations
            if len(section.evaluations) <= MOST_ROWS
            else rankings[0].evaluations[:MOST_ROWS]
        )
        return {evaluation: (learner_name(evaluation.label), "") for evaluation in shown}
    by_learner = any(
        len({evaluation.choices["optimizer"] for evaluation in each}) > 1 for each in section.groups.values()
    )
    evaluations = [evaluation for ranking in rankings for evaluation in section.groups[ranking.group]]
    names = {evaluation: (evaluation.group, learner_name(evaluation.label)) for evaluation in evaluations}
    return {
        evaluation: (group, label) if by_learner else (label, group)
        for evaluation, (group, label) in names.items()
    }


def violins_plot(exhibit: Exhibit, evaluations: Sequence[Evaluation], palette: Palette) -> Plot | None:
    results = [evaluation.result for evaluation in evaluations]
    names = matching(exhibit.show, summary_names(results))
    values = {metric_name(name): by_seed(results, name) for name in names}
    if not any(np.isfinite(each).any() for each in values.values()):
        return None
    figure, [axes] = panels(1, 1, 3.2)
    figure.set_figwidth(max(5, 1.7 * len(evaluations)))
    for place, look in enumerate(
        palette.looks([evaluation.choices["optimizer"] for evaluation in evaluations])
    ):
        frame = pd.DataFrame({name: each[place] for name, each in values.items()}).melt().dropna()
        if len(frame):
            shades = sns.light_palette(look["color"], len(names) + 1)[:0:-1]
            form = {"split": len(names) == 2, "inner": "quart", "cut": 0, "native_scale": True}
            hues = {"hue": "variable", "hue_order": list(values), "palette": shades, "legend": False}
            sns.violinplot(frame.assign(x=place), x="x", y="value", **form, **hues, ax=axes)
    labels = [
        "\n".join(filter(None, [learner_name(each.label), losses(each.result)])) for each in evaluations
    ]
    axes.set(xticks=range(len(evaluations)), xticklabels=labels, xlabel="learner", ylabel=" | ".join(values))
    caption = f"{exhibit.caption} From left to right in each violin: {listing(values)}. Lines are quartiles."
    return Plot(exhibit.name, caption.strip(), figure)


def curves_plot(exhibit: Exhibit, evaluations: Sequence[Evaluation], palette: Palette) -> Plot | None:
    outcomes = {evaluation: evaluation.result.outcome for evaluation in evaluations if evaluation.result}
    known = {
        name for each in outcomes.values() for name, curve in each.curves.items() if len(curve.steps) > 1
    }
    names = [name for name in matching(exhibit.show, known) if not name.startswith("baseline_")]
    if not names:
        return None
    phased = any(split_phase(name)[0] for name in names)
    figure, grid, left_out = metric_panels(names, "step in the phase" if phased else "episode")
    looks = palette.looks([evaluation.choices["optimizer"] for evaluation in evaluations])
    means = {evaluation: half_curves(outcome) for evaluation, outcome in outcomes.items()}
    for lane, (evaluation, look) in enumerate(zip(evaluations, looks, strict=True)):
        if evaluation in outcomes:
            _draw_curves(grid, outcomes[evaluation], means[evaluation], look, lane)
    key = {_label(evaluation): look for evaluation, look in zip(evaluations, looks, strict=True)}
    for name, axes in grid.items():
        baseline = next(filter(None, (each.get(f"baseline_{name}") for each in means.values())), None)
        if baseline and f"baseline_{name}" in known:
            axes.plot(baseline.steps, baseline.mean, **BASELINE)
            key["constant baseline"] = BASELINE
    fit_scales(figure)
    legend(figure, key)

    caption = f"{exhibit.caption} Lines are means over good seeds, with standard errors shaded."
    caption += " A line stops where fewer than half of them are still in the phase." * phased
    caption += " × marks where a seed diverged." * any(DIVERGED in each.status for each in outcomes.values())
    caption += intervals([(evaluation.label, evaluation.result) for evaluation in evaluations], grid)
    return Plot(exhibit.name, (caption + left_out).strip(), figure)


def half_curves(outcome: Outcome) -> dict[str, MeanCurve]:
    """Mean curves, as far as at least half of the good seeds go."""
    return {
        name: MeanCurve(*(part[2 * curve.seeds >= outcome.ok.sum()] for part in curve))
        for name, curve in mean_curves(outcome).items()
    }


def _draw_curves(
    grid: dict[str, Axes], outcome: Outcome, means: dict[str, MeanCurve], look: Look, lane: int
) -> None:
    for name, axes in grid.items():
        if curve := means.get(name):
            stride = max(1, len(curve.steps) // 6)
            band(
                axes,
                curve.steps,
                curve.mean,
                curve.sem,
                look,
                markevery=(lane * stride // 4 % stride, stride),
            )
        if len(stops := _divergences(outcome, name)):
            crosses(axes, stops, look, lane)


def _divergences(outcome: Outcome, name: str) -> list[int]:
    """The last step that was measured, or 0, for each seed that diverged in this curve's phase."""
    phase, curve = split_phase(name)[0], outcome.curves.get(name)
    here = outcome.status == DIVERGED
    if phase:
        here &= ~np.isfinite(outcome.summaries.get(f"phase_{phase}_steps", np.nan))
        here &= np.isfinite(outcome.summaries.get(f"phase_{phase - 1}_steps", 0))
    if curve is None:
        return [0] if here.any() else []
    return sorted({int(curve.steps[~np.isnan(row)].max(initial=0)) for row in curve.values[here]})


def _label(evaluation: Evaluation) -> str:
    lost = losses(evaluation.result)
    return learner_name(evaluation.label) + (f" ({lost})" if lost else "")


def sensitivity_plot(exhibit: Exhibit, evaluations: Sequence[Evaluation], palette: Palette) -> Plot | None:
    lines, key = _lines(evaluations)
    results = [
        (evaluation.label, trial.result) for evaluation, selection in lines for trial in selection.trials
    ]
    if not (names := matching(exhibit.show, summary_names([result for _, result in results]))):
        return None
    figure, grid, left_out = metric_panels(names, _axis_name(key))
    looks = palette.looks([evaluation.choices["optimizer"] for evaluation, _ in lines])
    for lane, ((_, selection), look) in enumerate(zip(lines, looks, strict=True)):
        _draw_trials(grid, selection, key, look, lane)
    fit_scales(figure)
    legend(
        figure,
        {learner_name(evaluation.label): look for (evaluation, _), look in zip(lines, looks, strict=True)},
    )
    caption = f"{exhibit.caption} {MARKS}"
    if lines[0][1].by:
        caption += f"{RING} These are the selection's own runs, on its seeds and data."
    caption += intervals(results, [name for name in grid if name.startswith("mean_")])
    return Plot(exhibit.name, (caption + left_out).strip(), figure)


def selection_plot(evaluations: Sequence[Evaluation], palette: Palette) -> Plot | None:
    lines, key = _lines(evaluations)
    if not lines:
        return None
    selections = dict(lines)
    groups = by_group(list(selections))
    figure, grid = panels(2 * len(groups), 2 if len(groups) < 4 else 4)
    known = {}
    for (group, members), left, right in zip(groups.items(), grid[::2], grid[1::2], strict=True):
        by = str(selections[members[0]].by)
        looks = palette.looks([evaluation.choices["optimizer"] for evaluation in members])
        for lane, (evaluation, look) in enumerate(zip(members, looks, strict=True)):
            selection = selections[evaluation]
            _draw_trials({by: left}, selection, key, look, lane)
            x, places = np.unique([_x(trial, key) for trial in selection.trials], return_inverse=True)
            right.plot(x, np.bincount(places, selection.wins), **look)
            known[
                ", ".join(filter(None, [learner_name(evaluation.label), group * _one_optimizer(members)]))
            ] = look
        left.set(xlabel=_axis_name(key), ylabel=metric_name(by), title=group)
        right.set(xlabel=_axis_name(key), ylabel="wins under resampling", title=group, ylim=(-0.05, 1.05))
        right.yaxis.set_major_formatter(PercentFormatter(1))
        right.sharex(left)
        left.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    fit_scales(figure)
    legend(figure, known)
    caption = (
        f"What selection goes by, and how often each value wins when the seeds are resampled. {MARKS}{RING}"
    )
    if any(len(selection.trials[0].values) > 1 for selection in selections.values()):
        caption += " Other tuned keys are at their selected values on the left, and summed over on the right."
    return Plot("Selection curves", caption, figure)


def _lines(evaluations: Sequence[Evaluation]) -> tuple[list[tuple[Evaluation, Selection]], str]:
    """The evaluations that tried the first numeric key that any did, and that key."""
    tuned = [(evaluation, evaluation.selection) for evaluation in evaluations if evaluation.selection]
    key = next((key for _, selection in tuned for key in selection.numeric_keys), "")
    return [(evaluation, selection) for evaluation, selection in tuned if key in selection.numeric_keys], key


def _draw_trials(grid: dict[str, Axes], selection: Selection, key: str, look: Look, lane: int) -> None:
    chosen = selection.trials[selection.winner or 0]
    trials = [trial for trial in selection.trials if trial.values | {key: 0} == chosen.values | {key: 0}]
    trials.sort(key=lambda trial: trial.values[key])
    x = np.array([_x(trial, key) for trial in trials])
    means = [mean_summaries(each.result.outcome) if each.result and each.eligible else {} for each in trials]
    for name, axes in grid.items():
        mean, sem = np.array([each.get(name, (np.nan, np.nan)) for each in means]).T
        band(axes, x, mean, sem, look)
        crosses(axes, [_x(trial, key) for trial in trials if not trial.eligible], look, lane)
        if selection.winner is not None:
            ring = {"markersize": 9, "markeredgewidth": 1, "fillstyle": "none", "color": look["color"]}
            axes.plot(_x(chosen, key), mean[x == _x(chosen, key)][0], "o", **ring)


def _one_optimizer(evaluations: Sequence[Evaluation]) -> bool:
    """Whether a group's colour is the group's own, so that the legend has to name it."""
    return len(evaluations) > 1 and len({evaluation.choices["optimizer"] for evaluation in evaluations}) == 1


def _x(trial: Trial, key: str) -> float:
    return float(np.log2(trial.values[key]) if key == STEP_SIZE else trial.values[key])


def _axis_name(key: str) -> str:
    return "log₂ step size α" if key == STEP_SIZE else key
