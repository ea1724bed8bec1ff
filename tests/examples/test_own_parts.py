"""The environments, data set and metric in `examples/`."""

import numpy as np

from tests.support import ROOT, make_job, run

EXAMPLES = ROOT / "examples"


def test_a_policy_for_cart_pole():
    small = "setting.episodes=60", "setting.test_size=20", "setting.probe_size=2", "setting.rollouts=5"
    outcome = run("setting=cart_pole", "optimizer.lr=0.01", *small, config_dir=EXAMPLES)
    assert outcome.summaries["final_rmsve"] < outcome.curves["rmsve"].values[0, 0] / 2


def test_the_random_walk_has_its_known_values():
    sizes = "setting.test_size=20", "setting.rollouts=100"
    states = make_job(
        "setting=random_walk", *sizes, config_dir=EXAMPLES
    ).experiment.setting.draw_test_states()
    known = states.x.argmax(1) / 3 - 1  # from -2/3 to 2/3; a return of ±1 then has variance 1 - known²
    assert (np.abs(states.y - known) < 4 * np.sqrt((1 - known**2) / 100)).all()
    assert np.corrcoef(states.y, known)[0, 1] > 0.9


def test_a_data_set_split_into_tasks():
    summaries = run(
        "setting=split_clusters",
        "model.hidden=[32]",
        "optimizer.lr=0.05",
        "engine=torch",
        config_dir=EXAMPLES,
    ).summaries
    assert summaries["phase_3_accuracy_task_3"] > 0.9
    assert summaries["backward_transfer"] < -0.2


def test_a_metric_with_an_option():
    overrides = "setting.episodes=3", "num_seeds=2", "+metrics=sparsity"
    values = run(*overrides, config_dir=EXAMPLES).curves["sparsity"].values
    assert values.shape == (2, 4) and (np.abs(values - 0.5) < 0.3).all()
    outcome = run(*overrides, "metrics.sparsity.threshold=1000", config_dir=EXAMPLES)
    assert outcome.summaries["mean_sparsity"].tolist() == [1, 1]
