"""Playing a fixed policy in a Gymnasium environment, so that a seed fixes all that happens."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from cfbench.errors import ConfigError
from cfbench.settings.episodes import Episodes
from cfbench.settings.nested import made
from cfbench.target import Target

Policy = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class World:
    """An environment under a policy."""

    environment: str | Target
    policy: Target | None
    step_limit: int
    truncation_ends: bool

    @contextmanager
    def player(self) -> Iterator["Player"]:
        """A new environment and policy, so that threads share neither."""
        import gymnasium

        with _blaming("setting.environment", "Give a Gymnasium id, or a _target_ that makes an environment"):
            if isinstance(self.environment, str):
                env = gymnasium.make(self.environment)
            else:
                env = self.environment(**made(self.environment.arguments))
            if not env.observation_space.is_np_flattenable:
                raise TypeError(f"the observations of {env.observation_space} have no fixed size")
        if not self.truncation_ends:
            env = _without_time_limits(env)
        with closing(env), _blaming("setting.policy", "Check that it maps an observation to a valid action"):
            yield Player(self, env, _random(env.action_space) if self.policy is None else _given(self.policy))


@dataclass(frozen=True)
class Player:
    world: World
    env: Any
    policy: Policy

    def episodes(self, seeds: np.ndarray) -> Episodes:
        played = [self._episode(seed) for seed in seeds.tolist()]
        observations, rewards = (np.concatenate(part) for part in zip(*played, strict=True))
        if not (np.isfinite(observations).all() and np.isfinite(rewards).all()):
            raise ConfigError("setting.environment: an observation or reward is not finite. Bound them.")
        returns = np.concatenate([earned[::-1].cumsum()[::-1] for _, earned in played])
        return Episodes(observations, rewards, returns, np.array([len(earned) for _, earned in played]))

    def value(self, seed: int, step: int, rollouts: int) -> float:
        """The mean return from the state at `step` of an episode.

        Not every environment can be copied, so each rollout replays the episode up to that state, and
        goes on with fresh random numbers. If it draws none, further rollouts would only repeat it.
        """
        returns = []
        for rollout in range(rollouts):
            noise = np.random.default_rng([seed, 1])
            steps = self._steps(seed, noise)
            for _ in range(step):
                next(steps)
            noise.bit_generator.state = fresh = np.random.PCG64([seed, 2, step, rollout]).state
            returns.append(sum(reward for _, reward in steps))
            if noise.bit_generator.state == fresh:
                self._check_draws_are_ours(noise)
                break
        return float(np.mean(returns))

    def _check_draws_are_ours(self, noise: np.random.Generator) -> None:
        """Another generator would repeat itself in every rollout, and pass for determinism."""
        for name, held in vars(self.env.unwrapped).items():
            if isinstance(held, np.random.Generator | np.random.RandomState | Random) and held is not noise:
                raise ConfigError(
                    f"setting.environment: it keeps its own generator in self.{name}, so true values cannot "
                    "be averaged over its draws. Draw from self.np_random instead."
                )

    def _episode(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        observations, rewards = zip(*self._steps(seed, np.random.default_rng([seed, 1])), strict=True)
        return np.array(observations, np.float64), np.array(rewards)

    def _steps(self, seed: int, noise: np.random.Generator) -> Iterator[tuple[np.ndarray, float]]:
        """Each state's flat observation, with the reward for leaving it."""
        from gymnasium.spaces import flatten

        space = self.env.observation_space
        observation, _ = self.env.reset(seed=seed)
        self.env.unwrapped.np_random = noise
        for _ in range(self.world.step_limit):
            flat = np.asarray(flatten(space, observation))  # a copy, before the step can change it in place
            observation, reward, terminated, truncated, _ = self.env.step(self.policy(observation, noise))
            yield flat, float(reward)
            if terminated or (truncated and self.world.truncation_ends):
                return
            if truncated:
                raise ConfigError(
                    "setting.truncation_ends: the environment cut an episode short by itself, and cannot be "
                    "stepped on from there. Set setting.truncation_ends=true to end episodes there, or take "
                    "the limit out of the environment."
                )
        raise ConfigError(
            f"setting.step_limit: an episode had not ended after {self.world.step_limit} steps. Give a "
            "setting.policy that always ends, raise the limit, or let the environment's time limit end "
            "episodes with setting.truncation_ends=true."
        )


def _without_time_limits(env: Any) -> Any:
    """Gymnasium allows no step after a truncation, so a limit that is not to end episodes must go."""
    import gymnasium

    if isinstance(env, gymnasium.wrappers.TimeLimit):
        return _without_time_limits(env.env)
    if isinstance(env, gymnasium.Wrapper):
        env.env = _without_time_limits(env.env)
    return env


def _given(target: Target) -> Policy:
    policy = made(target)
    if "rng" in inspect.signature(policy).parameters:
        return lambda observation, rng: policy(observation, rng=rng)
    return lambda observation, rng: policy(observation)


def _random(actions: Any) -> Policy:
    from gymnasium.spaces import Discrete

    def sample(observation: Any, rng: np.random.Generator) -> Any:
        if isinstance(actions, Discrete):  # seeding a space takes longer than most environments' steps
            return int(actions.start + rng.integers(actions.n))
        actions.seed(int(rng.integers(2**32)))
        return actions.sample()

    return sample


@contextmanager
def _blaming(key: str, fix: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise ConfigError(f"{key}: failed with {type(error).__name__}: {error}. {fix}.") from error
