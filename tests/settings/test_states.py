"""Test and probe states: those that we draw, and those that users give in files."""

from dataclasses import replace

import numpy as np
import pytest

from cfbench.errors import ConfigError
from cfbench.settings import states
from cfbench.settings.mountain_car import MountainCar
from cfbench.settings.states import States
from tests.support import make_job

GOOD = {"x": np.array([[-1.2, 0.0], [0.6, 0.035]]), "y": np.array([-3.0, -1.0])}


def setting_of(*overrides):
    return make_job(*overrides).experiment.setting


def test_mountain_cars_test_states_are_the_authors(shared):
    setting = setting_of("setting=mountain_car")
    ours = states.sample_visited(setting.draw_starts, setting.roll_out, setting.test_seed)
    with np.load(shared / "reference/states/mountain_car_test.npz") as theirs:
        np.testing.assert_allclose(ours.x, theirs["x"], atol=1e-12)
        np.testing.assert_array_equal(ours.y, theirs["y"])


def test_mountain_cars_probes_are_the_authors(shared):
    ours = setting_of("setting=mountain_car").draw_probe_states()
    with np.load(shared / "reference/states/mountain_car_probe.npz") as theirs:
        goes_on = theirs["next_y"] != 0
        np.testing.assert_allclose(ours.x, theirs["x"], atol=1e-12)
        np.testing.assert_allclose(ours.next_x[goes_on], theirs["next_x"][goes_on], atol=1e-12)
        np.testing.assert_array_equal([ours.y, ours.next_y], [theirs["y"], theirs["next_y"]])


def test_acrobots_probes_follow_their_seed_and_are_not_terminal():
    first, again, other = (
        setting_of("setting=acrobot", f"setting.probe_seed={seed}").draw_probe_states() for seed in (0, 0, 1)
    )
    assert first.x.shape == (180, 6) and first.y.max() == -1
    np.testing.assert_array_equal(first.next_y, first.y + 1)
    np.testing.assert_array_equal(first.x, again.x)
    assert not np.array_equal(first.x, other.x)


def test_td_probes_cost_one_a_step_and_end_at_the_goal():
    by_value, by_td = (setting_of(f"protocol={name}").probes for name in ("published", "described"))
    assert by_value.next_inputs is None
    assert (by_td.targets == -1).all()
    np.testing.assert_array_equal(by_td.discounts == 0, by_value.targets == -1)


def test_drawn_states_are_cached_and_a_damaged_cache_is_drawn_again(tmp_path, monkeypatch):
    monkeypatch.setattr(states, "user_cache_path", lambda name: tmp_path)
    draws = []

    def draw():
        draws.append(States(**GOOD))
        return draws[-1]

    for _ in range(2):
        np.testing.assert_array_equal(states.cached_states("name", 2, draw).x, GOOD["x"])
    assert len(draws) == 1
    next((tmp_path / "states").glob("name-*.npz")).write_bytes(b"PK")
    states.cached_states("name", 2, draw)
    assert len(draws) == 2


def test_a_states_file_is_scaled_and_its_contents_make_the_key(tmp_path):
    paths = [tmp_path / f"{name}.npz" for name in "abc"]
    for path, arrays in zip(paths, [GOOD, GOOD, GOOD | {"y": np.array([-4, -1])}], strict=True):
        np.savez(path, **arrays)
    jobs = [make_job(f"setting.test_states={path}") for path in paths]
    np.testing.assert_allclose(jobs[0].experiment.setting.test.inputs, [[-1, 0], [1, 0.5]], atol=1e-7)
    assert jobs[0].key == jobs[1].key != jobs[2].key


@pytest.mark.parametrize("key", ["setting.test_states", "setting.probe_states"])
@pytest.mark.parametrize(
    "arrays",
    [
        {"x": GOOD["x"]},
        GOOD | {"x": np.zeros((2, 6))},
        GOOD | {"y": np.zeros(3)},
        GOOD | {"y": np.zeros((2, 1))},
        GOOD | {"y": np.array([0, np.nan])},
        GOOD | {"y": np.array(["a", "b"])},
        GOOD | {"y": np.array([{}, {}])},
        {"x": np.zeros((0, 2)), "y": np.zeros(0)},
    ],
    ids=["no y", "wide", "uneven", "column", "nan", "text", "pickle", "empty"],
)
def test_bad_arrays_are_refused(tmp_path, key, arrays):
    np.savez(tmp_path / "states.npz", **arrays)
    with pytest.raises(ConfigError, match=key):
        make_job(f"{key}={tmp_path / 'states.npz'}")


@pytest.mark.parametrize("damage", ["missing", "folder", "text", "empty", "cut", "npy", "garbled"])
def test_unreadable_files_are_refused(tmp_path, damage):
    path, whole = tmp_path / "states.npz", tmp_path / "whole.npz"
    np.savez_compressed(whole, **GOOD)
    np.save(tmp_path / "one.npy", GOOD["x"])
    data = whole.read_bytes()
    contents = {
        "text": b"x,y\n1,2\n",
        "empty": b"",
        "cut": data[:-30],
        "npy": (tmp_path / "one.npy").read_bytes(),
        "garbled": data[:55] + b"\xff" * 20 + data[75:],
    }
    if damage == "folder":
        path.mkdir()
    elif damage != "missing":
        path.write_bytes(contents[damage])
    with pytest.raises(ConfigError, match=r"setting\.test_states: cannot read"):
        make_job(f"setting.test_states={path}")


def test_td_interference_needs_the_next_states(tmp_path):
    np.savez(tmp_path / "states.npz", **GOOD)
    with pytest.raises(ConfigError, match="next_x"):
        make_job("protocol=described", f"setting.probe_states={tmp_path / 'states.npz'}")


class Backwards(MountainCar):
    """Visits the mirror image of each state, and hands out every result in the same arrays."""

    REWARDS = np.zeros(10**6, np.float32)

    def roll_out(self, starts):
        episodes = super().roll_out(starts)
        rewards = self.REWARDS[: len(episodes.rewards)]
        rewards[:] = starts[0, 0]
        return replace(episodes, observations=-episodes.observations, rewards=rewards)


def test_a_subclass_does_not_get_the_states_that_were_cached_for_its_base():
    own = setting_of(f"setting._target_={__name__}.Backwards")
    np.testing.assert_array_equal(own.draw_test_states().x, -setting_of().draw_test_states().x)


def test_episodes_that_share_one_array_are_all_kept():
    own = setting_of(f"setting._target_={__name__}.Backwards", "setting.episodes=1")
    stretch = next(own.stream([0, 1])).next_stretch(np.ones(2, int))
    first_rewards = stretch.examples.targets[stretch.rows[:, 0, 0]]
    assert first_rewards.tolist() == [np.float32(own.episode_starts(seed)[0, 0]) for seed in (0, 1)]
