"""Value prediction in any Gymnasium environment, under a fixed policy."""

from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from cfbench.schema import CHECKED, Code, Count, Seed
from cfbench.settings.episodes import Episodes
from cfbench.settings.examples import Examples, digest
from cfbench.settings.prediction import ValuePrediction
from cfbench.settings.rollouts import World
from cfbench.settings.states import States
from cfbench.settings.survey import Survey, episode_seeds, take_survey, valued_states


@dataclass(frozen=True, config=CHECKED)
class GymnasiumPrediction(ValuePrediction):
    """`conf/setting/gymnasium.yaml` explains each field."""

    environment: str | Code
    policy: Code | None
    step_limit: Annotated[Count, Field(le=1_000_000)]
    truncation_ends: bool
    test_size: Annotated[Count, Field(le=100_000)]
    probe_size: Annotated[Count, Field(ge=2, le=10_000)]
    rollouts: Annotated[Count, Field(le=100_000)]
    test_seed: Seed

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._survey.bounds

    @cached_property
    def probes(self) -> Examples:
        """TD needs the reward that was paid, which averaged values no longer tell."""
        if self.interference == "error" or self.probe_states:
            return super().probes
        episodes, rows = self._survey.episodes, self._probe_rows
        goes_on = ~np.isin(rows + 1, episodes.lengths.cumsum())
        now, after = (self.scale(episodes.observations[each]) for each in (rows, rows + goes_on))
        return Examples(now, episodes.rewards[rows].astype(np.float32), after, goes_on.astype(np.float32))

    def fingerprint(self) -> str:
        """The survey shows a change to an environment that the config names only by its id."""
        episodes = self._survey.episodes
        return super().fingerprint() + digest(episodes.observations, episodes.rewards, *self.bounds)

    def episode_starts(self, seed: int) -> np.ndarray:
        return episode_seeds([seed, 0], self.episodes)

    def roll_out(self, starts: np.ndarray) -> Episodes:
        with self._world.player() as player:
            return player.episodes(starts)

    def draw_test_states(self) -> States:
        return valued_states(self._survey, tuple(self._draw_rows(2, self.test_size)), self.rollouts)

    def draw_probe_states(self) -> States:
        return valued_states(self._survey, tuple(self._probe_rows), self.rollouts)

    @property
    def _world(self) -> World:
        return World(self.environment, self.policy, self.step_limit, self.truncation_ends)

    @cached_property
    def _survey(self) -> Survey:
        return take_survey(self._world, self.test_seed)

    @property
    def _probe_rows(self) -> np.ndarray:
        return self._draw_rows(3, self.probe_size)

    def _draw_rows(self, purpose: int, count: int) -> np.ndarray:
        """States as often as the policy visits them."""
        return np.random.RandomState([self.test_seed, purpose]).choice(
            len(self._survey.episodes.rewards), count
        )
