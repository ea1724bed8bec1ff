"""A stream of episodes, simulated a few at a time so that memory does not grow with the run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cfbench.settings.base import Phase
from cfbench.settings.examples import Examples, Stretch
from cfbench.settings.states import States

CHUNK = 50  # episodes simulated at once


@dataclass(frozen=True)
class Episodes:
    """Whole episodes laid end to end, without their terminal states."""

    observations: np.ndarray  # (states, width)
    rewards: np.ndarray  # (states,) for leaving each state
    returns: np.ndarray  # (states,)
    lengths: np.ndarray  # (episodes,)

    @classmethod
    def costing_one_a_step(cls, observations: np.ndarray, lengths: np.ndarray) -> "Episodes":
        returns = np.arange(len(observations)) - np.repeat(lengths.cumsum(), lengths)
        return cls(observations, np.full(len(observations), -1, np.float32), returns, lengths)

    @property
    def firsts(self) -> np.ndarray:
        """The row at which each episode starts."""
        return self.lengths.cumsum() - self.lengths

    def first_transitions(self) -> States:
        """Each episode's first state and the one after. A terminal state's observation is not kept."""
        goes_on = self.lengths > 1
        now, after = self.firsts, self.firsts + goes_on
        values = self.returns.astype(np.float64)
        return States(self.observations[now], values[now], self.observations[after], values[after] * goes_on)


class EpisodePhase(Phase):
    """A whole run of value prediction. Its clock counts episodes, and seeds keep pace."""

    axis = "episode"
    measured_at_start = True

    def __init__(self, starts: list[np.ndarray], simulate: Callable[[np.ndarray], Episodes]) -> None:
        super().__init__(len(starts))
        self.starts, self.simulate = starts, simulate
        self.length = len(starts[0])
        self.episode = 0
        self.returns = np.zeros(len(starts))  # summed over the states visited

    def next_stretch(self, most: np.ndarray) -> Stretch:
        first = self.episode % CHUNK
        if first == 0:
            self._simulate_chunk()
        self.span = slice(first, min(first + most.max(), self.lengths.shape[1]))
        steps = self.lengths[:, self.span].sum(1) * (most > 0)
        rows = np.minimum(self.firsts[:, first, None] + np.arange(steps.max()), len(self.examples) - 1)
        return Stretch(self.examples, rows[:, :, None], steps)

    def advance(self, stretch: Stretch, hits: np.ndarray) -> None:
        self.episode += self.span.stop - self.span.start
        self.clock[:] = self.episode
        self.ended[:] = self.episode == self.length
        self.steps += stretch.steps
        self.returns += self.episode_returns[:, self.span].sum(1)

    def readings(self) -> dict[str, np.ndarray]:
        return {"mean_return": self.returns / np.maximum(self.steps, 1)}

    def _simulate_chunk(self) -> None:
        chunks = [self.simulate(starts[self.episode : self.episode + CHUNK]) for starts in self.starts]
        self.lengths = np.stack([chunk.lengths for chunk in chunks])
        self.episode_returns = np.stack([np.add.reduceat(chunk.returns, chunk.firsts) for chunk in chunks])
        ends = self.lengths.cumsum()
        self.firsts = ends.reshape(self.lengths.shape) - self.lengths
        spare = chunks[0].observations[:1]  # the last row needs a successor, though it is discounted away
        states = np.concatenate([*(chunk.observations for chunk in chunks), spare])
        discounts = np.ones(len(states) - 1, np.float32)
        discounts[ends - 1] = 0
        rewards = np.concatenate([chunk.rewards for chunk in chunks], dtype=np.float32)
        self.examples = Examples(states[:-1], rewards, states[1:], discounts)
