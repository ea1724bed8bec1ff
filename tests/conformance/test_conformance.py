"""What every setting, optimizer and method in conf/ must do. A new YAML file joins by itself."""

import re
from dataclasses import replace

import numpy as np
import pytest

from cfbench.run.loop import run_seeds
from tests.conformance.found import QUICKEST, options, small_job
from tests.support import assert_same, skip_without_data

QUICK = ("setting=mountain_car", "setting=gymnasium", "optimizer=sgd", "method=l2_init")
ONE_BY_ONE = (*QUICKEST, "optimizer=adamw", "engine=torch")
COMPONENTS = [f"{group}={name}" for group in ("setting", "optimizer", "method") for name in options(group)]


class Subject:
    """A component in a short run, on the engine that a user would get."""

    def __init__(self, job):
        self.experiment, self.engine, self.seeds = job.experiment, job.engine, list(job.seeds)
        self.outcome = self.run()

    def run(self, seeds=None, **changes):
        return run_seeds(replace(self.experiment, **changes), self.engine, seeds or self.seeds)


@pytest.fixture(
    scope="module",
    params=[pytest.param(each, marks=[pytest.mark.slow] * (each not in QUICK)) for each in COMPONENTS],
)
def subject(request, tmp_path_factory):
    others = QUICKEST
    if request.param.startswith("setting="):
        data_dir = request.getfixturevalue("data_dir")
        skip_without_data(request.param, data_dir)
        others = [f"data_dir={data_dir}"]
    return Subject(small_job(tmp_path_factory.mktemp("results"), request.param, *others))


def test_it_learns(subject):
    outcome = subject.outcome
    assert outcome.ok.all()
    if "rmsve" in outcome.curves:
        errors = outcome.curves["rmsve"].values
        assert (errors[:, -1] < errors[:, 0]).all()
    else:
        accuracies = [
            values
            for name, values in outcome.summaries.items()
            if re.match(r"(final|phase_\d+)_running", name)
        ]
        assert np.min(accuracies) > 1.5 / subject.experiment.setting.problem.outputs


def test_it_repeats_exactly(subject):
    assert_same(subject.outcome, subject.run())


def test_measuring_does_not_disturb_it(subject):
    metrics = {
        name: metric for name, metric in subject.experiment.metrics.items() if "interference" not in name
    }
    barely_measured = subject.run(metrics=metrics, every="end")
    assert len(barely_measured.summaries) > 2
    for name, values in barely_measured.summaries.items():
        np.testing.assert_array_equal(values, subject.outcome.summaries[name], err_msg=name)


def test_seeds_do_not_leak(subject):
    assert_same(subject.outcome.take(np.array([1])), subject.run(subject.seeds[1:]))
    assert any(values[0] != values[1] for values in subject.outcome.summaries.values())


@pytest.fixture(scope="module")
def without_a_method(tmp_path_factory):
    return Subject(small_job(tmp_path_factory.mktemp("results"), "method=none", *ONE_BY_ONE)).outcome


@pytest.mark.parametrize("name", [name for name in options("method") if name != "none"])
def test_a_method_at_zero_strength_equals_none(name, without_a_method, tmp_path):
    subject = Subject(small_job(tmp_path, f"method={name}", "method.strength=0", *ONE_BY_ONE))
    assert_same(subject.outcome, without_a_method)
