"""Short ways to build and run what the tests need."""

from pathlib import Path

import numpy as np
import pytest

from cfbench.config.build import build_job
from cfbench.config.compose import compose
from cfbench.run.loop import run_seeds

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"


def make_job(*overrides, config_dir=None):
    return build_job(*compose(overrides, config_dir))


def run(*overrides, config_dir=None):
    """The outcome of a configuration, with nothing stored or logged."""
    job = make_job(*overrides, config_dir=config_dir)
    return run_seeds(job.experiment, job.engine, job.seeds)


def skip_without_data(name, data_dir):
    """Of the data sets that a setting or a class may name, only Fashion-MNIST is not in ../shared."""
    if "fashion" in name.lower() and not (data_dir / "FashionMNIST").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")


def assert_same(first, second):
    """Two outcomes agree to the last bit."""
    np.testing.assert_array_equal(first.seeds, second.seeds)
    np.testing.assert_array_equal(first.status, second.status)
    assert first.summaries.keys() == second.summaries.keys()
    assert first.curves.keys() == second.curves.keys()
    for name, values in first.summaries.items():
        np.testing.assert_array_equal(values, second.summaries[name], err_msg=name)
    for name, curve in first.curves.items():
        other = second.curves[name]
        ours, theirs = (~np.isnan(each.values).all(0) for each in (curve, other))
        np.testing.assert_array_equal(curve.steps[ours], other.steps[theirs], err_msg=name)
        np.testing.assert_array_equal(curve.values[:, ours], other.values[:, theirs], err_msg=name)
