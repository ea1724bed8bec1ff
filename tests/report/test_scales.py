"""An axis is compressed only where a few values would flatten the rest."""

import pytest
from matplotlib.figure import Figure

from cfbench.report.canvas import fit_scales


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ([40, 50, 490], "linear"),
        ([40, 50, float("nan"), 510], "log"),
        ([-40, 50, 990], "linear"),
        ([-40, 50, 1010], "symlog"),
        ([0.001, 0.002, 0.9], "linear"),
    ],
)
def test_the_scale_follows_the_values(values, scale):
    figure = Figure()
    figure.subplots().plot(values)
    fit_scales(figure)
    assert figure.axes[0].get_yscale() == scale
