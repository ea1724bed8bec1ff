"""What all figures share: their style, their grid of panels, and each learner's look."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from cfbench.analysis.names import split_phase
from cfbench.report.wording import metric_name

PANEL = (3.0, 2.3)  # inches
MOST_COLUMNS, MOST_METRICS = 5, 9
OPTIMIZERS = ("sgd", "momentum", "rmsprop", "adam")
HUES = (0, 1, 2, 4, 3, 9, 5, 7, 6, 8)  # of seaborn's colour-blind palette, the least alike first
MARKERS = "os^Dv<>Ph*"
DASHES = ("-", (0, (4, 1.5)), (0, (5, 1, 1, 1)), (0, (2, 1)))

Look = dict[str, Any]  # a line's color, marker and linestyle


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure


class Palette:
    """One colour for each optimizer, throughout a report."""

    def __init__(self, optimizers: Sequence[str]) -> None:
        self.order = list(dict.fromkeys([*OPTIMIZERS, *optimizers]))

    def looks(self, optimizers: Sequence[str]) -> list[Look]:
        """Lines that share an optimizer get shades of its colour, and dashes. Markers always differ."""
        looks = []
        for place, optimizer in enumerate(optimizers):
            colour = sns.color_palette("colorblind")[HUES[self.order.index(optimizer) % len(HUES)]]
            number, count = optimizers[:place].count(optimizer), optimizers.count(optimizer)
            if count > 1:
                colour = sns.set_hls_values(colour, l=0.18 + 0.4 * number / (count - 1))
            marker = MARKERS[place % len(MARKERS)]
            looks.append({"color": colour, "marker": marker, "linestyle": DASHES[number % len(DASHES)]})
        return looks


@contextmanager
def style() -> Iterator[None]:
    own = {"text.parse_math": False, "pdf.fonttype": 42, "grid.color": "0.92", "lines.markersize": 3.5}
    own |= {"font.family": "DejaVu Sans", "lines.linewidth": 1.3, "lines.markeredgewidth": 0}
    with mpl.rc_context(sns.axes_style("whitegrid") | sns.plotting_context("paper") | own):
        yield


def panels(count: int, columns: int, height: float = PANEL[1]) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / columns)
    figure = Figure((max(PANEL[0] * columns, 5), height * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def metric_panels(names: Sequence[str], xlabel: str) -> tuple[Figure, dict[str, Axes], str]:
    """A row for each metric and a column for each phase; without phases, a panel for each metric.

    Also returns a sentence on what did not fit.
    """
    parts = {name: split_phase(name) for name in names}
    phases = sorted({phase for phase, _ in parts.values()})
    metrics = list(dict.fromkeys(metric for _, metric in parts.values()))
    left_out = " Not every phase and metric fits." * (
        len(phases) > MOST_COLUMNS or len(metrics) > MOST_METRICS
    )
    phases = [phases[place] for place in np.unique(np.linspace(0, len(phases) - 1, MOST_COLUMNS, dtype=int))]
    cells = [(phase, metric) for metric in metrics[:MOST_METRICS] for phase in phases]
    figure, grid = panels(len(cells), len(phases) if len(phases) > 1 else min(len(cells), 3))
    for place, ((phase, metric), axes) in enumerate(zip(cells, grid, strict=True)):
        row, column = divmod(place, len(phases))
        axes.set_title(f"phase {phase}" if phase and not row else "")
        axes.set_xlabel(xlabel if len(phases) == 1 or place >= len(cells) - len(phases) else "")
        axes.set_ylabel("" if column else metric_name(metric))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if column:
            axes.sharey(grid[row * len(phases)])
        if row:
            axes.sharex(grid[column])
    by_cell = dict(zip(cells, grid, strict=True))
    return figure, {name: by_cell[part] for name, part in parts.items() if part in by_cell}, left_out


def band(axes: Axes, x: np.ndarray, mean: np.ndarray, sem: np.ndarray, look: Look, **options: Any) -> None:
    axes.plot(x, mean, **look, **options)
    axes.fill_between(x, mean - sem, mean + sem, color=look["color"], alpha=0.22, linewidth=0)


def crosses(axes: Axes, x: Sequence[float], look: Look, lane: int) -> None:
    """Mark failures along the top of a panel, each learner in a lane of its own."""
    heights = np.full(len(x), 0.97 - 0.04 * (lane % 8))
    place = axes.get_xaxis_transform()
    axes.plot(x, heights, "x", color=look["color"], markeredgewidth=0.9, transform=place, scaley=False)


def fit_scales(figure: Figure) -> None:
    """Choose each y-axis's scale, and keep the data clear of any crosses."""
    done: list[Axes] = []
    for axes in figure.axes:
        if axes not in done:
            done += (siblings := axes.get_shared_y_axes().get_siblings(axes))
            lines = [line for each in siblings for line in each.lines]
            data = [np.asarray(line.get_ydata(), float) for line in lines if line.get_marker() != "x"]
            _compress(axes, np.concatenate([[], *data]))
            if lanes := [y for line in lines if line.get_marker() == "x" for y in np.ravel(line.get_ydata())]:
                scale = axes.yaxis.get_transform()
                low, high = scale.transform(np.array(axes.get_ylim()))
                axes.set_ylim(top=scale.inverted().transform([low + (high - low) / min(lanes)])[0])


def _compress(axes: Axes, values: np.ndarray) -> None:
    """Where a few values dwarf the rest, make the axis logarithmic, or so on both sides of zero."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    positive = not (values <= 0).any()
    ratio = 10 if positive else 20  # a symmetric scale is harder to read, so it waits longer
    if len(sizes) and sizes.max() > max(1, ratio * np.median(sizes)):
        if positive:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if sizes.max() < 300 * sizes.min() else (1,)))
        else:
            axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(np.median(sizes))))
            axes.yaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.autoscale_view()


def legend(figure: Figure, looks: Mapping[str, Look]) -> None:
    handles = [Line2D([], [], **look) for look in looks.values()]
    width = 0.7 + 0.075 * max(map(len, looks))  # of an item, in inches
    columns = max(1, int(figure.get_figwidth() / width))
    figure.set_figheight(figure.get_figheight() + 0.2 * (math.ceil(len(looks) / columns) - 1))
    figure.legend(
        handles, list(looks), loc="outside upper center", ncols=columns, frameon=False, handlelength=3
    )
