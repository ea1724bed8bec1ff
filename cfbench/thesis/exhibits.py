"""Tables and figures that only the thesis has: the folds of MNIST, and Mountain Car's state space."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from matplotlib.colors import LogNorm
from pydantic.dataclasses import dataclass

from cfbench.analysis.ranking import Evaluation, by_group
from cfbench.report.canvas import Plot, panels, style
from cfbench.report.sections import LABELLED, Exhibit, ExhibitKind
from cfbench.report.tables import Row, Table, value_cell
from cfbench.settings.alternating import AlternatingTasks
from cfbench.settings.datasets import FOLDS, assign_folds, load_images
from cfbench.settings.mountain_car import MountainCar

SETTINGS_DRAWN = {"folds": AlternatingTasks, "state_values": MountainCar, "visited_states": MountainCar}
EXTENT = (-1.2, 0.5, -0.07, 0.07)  # of position, short of the goal, and velocity
CELLS, EPISODES = 200, 5000
STARTS: dict[Any, str] = {
    "valley": "at rest in the valley (published)",
    "wide": "at rest in a wide range (described)",
    "anywhere": "anywhere, at any velocity",
}
IMAGE: dict[str, Any] = {"extent": EXTENT, "origin": "lower", "aspect": "auto"}


@dataclass(frozen=True, config=LABELLED)
class ThesisExhibit(Exhibit):
    """An exhibit of a common kind, or of one of the thesis's own."""

    kind: Literal[ExhibitKind, "folds", "state_values", "visited_states"]  # type: ignore[assignment]


def make_exhibit(exhibit: Exhibit, evaluations: Sequence[Evaluation]) -> list[Exhibit | Table | Plot]:
    """The thesis's own kinds need only the setting, and are made here. Others are left to the report."""
    if exhibit.kind not in SETTINGS_DRAWN or not (shown := exhibit.among(evaluations)):
        return [exhibit]
    if issubclass(SETTINGS_DRAWN[exhibit.kind], AlternatingTasks):
        return [_folds_table(exhibit, shown)]
    plot = {"state_values": _values_plot, "visited_states": _visits_plot}[exhibit.kind]
    with style():
        return [plot(exhibit.in_group(group), members) for group, members in by_group(shown).items()]


def _folds_table(exhibit: Exhibit, evaluations: Sequence[Evaluation]) -> Table:
    setting = evaluations[0].setting
    assert isinstance(setting, AlternatingTasks)
    labels = load_images(setting.dataset, setting.data_dir).labels
    folds = assign_folds(labels, setting.fold_seed)
    parts = {str(fold): labels[folds == fold] for fold in range(FOLDS)}
    parts["Holdout"] = load_images(setting.dataset, setting.data_dir, train=False).labels
    rows: list[Row] = [
        {"Fold": name, **{str(label): value_cell(int((part == label).sum())) for label in np.unique(labels)}}
        for name, part in parts.items()
    ]
    return Table(exhibit.name, exhibit.caption, rows, heads=("Fold",))


def _values_plot(exhibit: Exhibit, evaluations: Sequence[Evaluation]) -> Plot:
    centres = (np.arange(CELLS) + 0.5) / CELLS
    grid = np.meshgrid(np.interp(centres, (0, 1), EXTENT[:2]), np.interp(centres, (0, 1), EXTENT[2:]))
    lengths = _setting(evaluations).roll_out(np.stack(grid, -1).reshape(-1, 2)).lengths
    figure, [axes] = panels(1, 1, 3.2)
    figure.colorbar(axes.imshow(-lengths.reshape(CELLS, CELLS), cmap="mako", **IMAGE), label="value")
    axes.set(xlabel="position", ylabel="velocity")
    axes.grid(False)
    return Plot(exhibit.name, exhibit.caption, figure)


def _visits_plot(exhibit: Exhibit, evaluations: Sequence[Evaluation]) -> Plot:
    figure, grid = panels(2 * len(STARTS), len(STARTS))
    shares = LogNorm(1e-6, 1e-2)
    for (starts, title), above, below in zip(STARTS.items(), grid, grid[len(STARTS) :], strict=False):
        setting = replace(_setting(evaluations), starts=starts)
        visited = setting.roll_out(setting.draw_starts(np.random.RandomState(0), EPISODES)).observations
        counts = np.histogramdd(visited, bins=CELLS // 2, range=(EXTENT[:2], EXTENT[2:]))[0]
        image = above.imshow(counts.T / len(visited), cmap="mako_r", norm=shares, **IMAGE)
        above.set_title(textwrap.fill(title, 24))
        below.plot(*setting.draw_test_states().x.T, ".", color="0.2")
    for axes in grid:
        axes.set(xlabel="position", ylabel="velocity", xlim=EXTENT[:2], ylim=EXTENT[2:])
        axes.grid(False)
        axes.label_outer()
    figure.colorbar(image, ax=grid[: len(STARTS)], label="share of visits", format="%g")
    caption = f"{exhibit.caption} Above, the states of {EPISODES:,} episodes; below, the test states."
    return Plot(exhibit.name, caption.strip(), figure)


def _setting(evaluations: Sequence[Evaluation]) -> MountainCar:
    assert isinstance(evaluations[0].setting, MountainCar)
    return evaluations[0].setting
