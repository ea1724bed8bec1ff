"""When the loop measures, and what it does with seeds that fail."""

import threading

import numpy as np
import pytest

from cfbench.results.result import mean_summaries, seed_counts
from cfbench.run.loop import run_seeds
from tests.support import assert_same, make_job, run


def test_points_fall_on_the_interval_and_the_end():
    outcome = run("setting.episodes=12", "measure.every=5", "metrics.pairwise_interference.every=end")

    rmsve = outcome.curves["rmsve"]
    assert rmsve.steps.tolist() == [0, 5, 10, 12]
    assert outcome.summaries["mean_rmsve"] == rmsve.values.mean()
    assert outcome.summaries["final_rmsve"] == rmsve.values[0, -1]
    assert outcome.curves["pairwise_interference"].steps.tolist() == [12]
    assert "mean_pairwise_interference" not in outcome.summaries  # one point has no mean to speak of


def test_a_diverged_seed_stops_and_the_others_go_on():
    overrides = ["optimizer=sgd", "optimizer.lr=2**-8", "setting.episodes=30", "metrics=[rmsve]"]
    outcome = run(*overrides, "num_seeds=20")

    assert set(outcome.status) == {"ok", "diverged"}
    assert np.isnan(outcome.summaries["mean_rmsve"][~outcome.ok]).all()
    assert np.isfinite(outcome.curves["rmsve"].values[:, 0]).all()
    assert np.isnan(outcome.curves["rmsve"].values[~outcome.ok, -1]).all()
    assert mean_summaries(outcome)["mean_rmsve"].mean == outcome.summaries["mean_rmsve"][outcome.ok].mean()
    survivor = np.flatnonzero(outcome.ok)[-1]
    assert_same(run(*overrides, f"seed={survivor}"), outcome.take([survivor]))
    assert run(*overrides, "num_seeds=20", "measure.every=end").status.tolist() == outcome.status.tolist()


def test_an_unfinished_seed_stops_at_the_limit_and_keeps_its_earlier_phases(data_dir):
    overrides = [
        "setting=mnist",
        "optimizer=sgd",
        "num_seeds=12",
        "measure.every=end",
        f"data_dir='{data_dir}'",
    ]
    free, limited = run(*overrides), run(*overrides, "setting.phase_end.max_steps=120")

    lengths = np.column_stack([free.summaries[f"phase_{phase}_steps"] for phase in (1, 2, 3, 4)])
    fits = np.minimum.accumulate(lengths <= 120, axis=1)
    assert 0 < fits[:, -1].sum() < 12
    assert seed_counts(limited) == {
        "seeds_ok": fits[:, -1].sum(),
        "seeds_diverged": 0,
        "seeds_unfinished": 12 - fits[:, -1].sum(),
    }
    for phase in range(4):
        expected = np.where(fits[:, phase], lengths[:, phase], np.nan)
        np.testing.assert_array_equal(limited.summaries[f"phase_{phase + 1}_steps"], expected)
    assert_same(limited.take(limited.ok), free.take(limited.ok))


@pytest.mark.parametrize("thread", ["_0", "_1"])
def test_an_error_in_one_thread_stops_the_others(thread):
    job, heard = make_job("setting.episodes=500", "threads=2"), []

    def fail(done):
        heard.append(done)
        if threading.current_thread().name.endswith(thread):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_seeds(job.experiment, job.engine, range(40), fail)
    assert max(heard) < 20  # the other thread's stack was not finished
