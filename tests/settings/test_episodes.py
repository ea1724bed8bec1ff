"""The stream of value prediction, and the constant baseline."""

import numpy as np
import pytest

from cfbench.settings.prediction import CHUNK
from tests.support import make_job, run

EPISODES = CHUNK + 3


@pytest.mark.parametrize("most", [1, 7, 2**62])
def test_the_stream_is_each_seeds_transitions_in_order(most):
    setting, seeds = make_job(f"setting.episodes={EPISODES}").experiment.setting, [4, 9]
    (phase,), taken = setting.stream(seeds), [[], []]
    while not phase.ended.all():
        stretch = phase.next_stretch(np.full(2, most))
        table = stretch.examples
        columns = np.column_stack([table.inputs, table.next_inputs, table.targets, table.discounts])
        for mine, rows, steps in zip(taken, stretch.rows, stretch.steps, strict=True):
            mine.append(columns[rows[:steps, 0]])
        phase.advance(stretch, np.zeros(stretch.rows.shape[:2]))
    for seed, mine in zip(seeds, map(np.concatenate, taken), strict=True):
        episodes = setting.roll_out(setting.episode_starts(seed))
        scaled, goes_on = (episodes.observations - [-0.3, 0]) / [0.9, 0.07], mine[:, 5] == 1
        np.testing.assert_allclose(mine[:, :2], scaled, atol=1e-7)
        np.testing.assert_array_equal(mine[goes_on, 2:4], mine[1:][goes_on[:-1], :2])
        np.testing.assert_array_equal(np.flatnonzero(~goes_on) + 1, episodes.lengths.cumsum())
        assert (mine[:, 4] == -1).all()


def test_the_baseline_predicts_the_mean_return_so_far():
    overrides = f"setting.episodes={EPISODES}", "metrics=[baseline_rmsve]", "seed=2"
    setting = make_job(*overrides).experiment.setting
    guesses, returns = [0], []
    for length in setting.roll_out(setting.episode_starts(2)).lengths:
        returns += range(-length, 0)
        guesses.append(np.mean(returns))
    expected = [np.sqrt(np.mean((setting.test.targets - guess) ** 2)) for guess in guesses]
    np.testing.assert_allclose(run(*overrides).curves["baseline_rmsve"].values[0], expected, rtol=1e-6)
