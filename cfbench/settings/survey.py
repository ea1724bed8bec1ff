"""A sample of a policy's episodes, which gives the scale of observations and the test and probe states."""

from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import numpy as np

from cfbench.errors import ConfigError
from cfbench.settings.base import until_code_changes
from cfbench.settings.episodes import Episodes
from cfbench.settings.rollouts import World
from cfbench.settings.states import States

EPISODES = 100
UNBOUNDED = 1e18  # some spaces mark a missing bound by their type's greatest number


@dataclass(frozen=True, eq=False)
class Survey:
    world: World
    seeds: np.ndarray  # (episodes,)
    episodes: Episodes
    bounds: tuple[np.ndarray, np.ndarray]


def episode_seeds(key: list[int], count: int) -> np.ndarray:
    return np.random.RandomState(key).randint(2**63, size=count, dtype=np.int64)


@until_code_changes
@lru_cache(maxsize=4)
def take_survey(world: World, seed: int) -> Survey:
    """Play the episodes, and the last of them anew to see that its seed alone fixes it."""
    from gymnasium.spaces import Box, flatten_space

    seeds = episode_seeds([seed, 1], EPISODES)
    with world.player() as player:
        episodes, space = player.episodes(seeds), cast(Box, flatten_space(player.env.observation_space))
    with world.player() as player:
        again = player.episodes(seeds[-5:])
    tail = slice(episodes.firsts[-5], None)
    if not all(
        np.array_equal(getattr(again, name), getattr(episodes, name)[tail])
        for name in ("observations", "rewards")
    ):
        raise ConfigError(
            "setting.policy: the same seed gave two different episodes. A policy must draw from its `rng` "
            "parameter and an environment from `self.np_random`, and neither may remember past episodes."
        )
    return Survey(world, seeds, episodes, _bounds(space.low, space.high, episodes.observations))


@lru_cache(maxsize=8)
def valued_states(survey: Survey, rows: tuple[int, ...], rollouts: int) -> States:
    """Some of the survey's states with their true values. A sweep's jobs share the work."""
    firsts = survey.episodes.firsts
    values = {}
    with survey.world.player() as player:
        for row in set(rows):
            episode = np.searchsorted(firsts, row, side="right") - 1
            values[row] = player.value(int(survey.seeds[episode]), int(row - firsts[episode]), rollouts)
    return States(survey.episodes.observations[list(rows)], np.array([values[row] for row in rows]))


def _bounds(low: np.ndarray, high: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The space's own bounds, or the extremes seen where it has none. A constant is scaled to 0."""
    low = np.where(low.astype(np.float64) > -UNBOUNDED, low, seen.min(0))
    high = np.where(high.astype(np.float64) < UNBOUNDED, high, seen.max(0))
    return low - (low == high), high + (low == high)
