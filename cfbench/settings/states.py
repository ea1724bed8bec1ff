"""States with their true values: in episodes, in `.npz` files, and sampled from a policy's visits."""

import contextlib
import hashlib
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from cfbench.atomic import atomic_write
from cfbench.errors import ConfigError

VISITS = 10_000_000
SAMPLES = 500
BATCH = 200  # episodes in memory at once


@dataclass(frozen=True)
class States:
    """Raw observations `x` and true values `y`; for probes, also those of the states that follow.

    A next state whose value is 0 is taken to be terminal.
    """

    x: np.ndarray
    y: np.ndarray
    next_x: np.ndarray | None = None
    next_y: np.ndarray | None = None

    def save(self, path: Path) -> None:
        """Write an `.npz` file that `read_states` reads."""
        with atomic_write(path) as file:
            np.savez(file, **{name: array for name, array in vars(self).items() if array is not None})


@dataclass(frozen=True)
class Episodes:
    """Whole episodes laid end to end, without their terminal states."""

    observations: np.ndarray  # (states, width)
    rewards: np.ndarray  # (states,) for leaving each state
    returns: np.ndarray  # (states,)
    lengths: np.ndarray  # (episodes,)

    @classmethod
    def costing_one_a_step(cls, observations: np.ndarray, lengths: np.ndarray) -> "Episodes":
        """Episodes in which every reward is -1."""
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


def read_states(path: Path, key: str, width: int, with_next: bool = False) -> States:
    """Read a file of states that the config names under `key`."""
    names = ["x", "y", "next_x", "next_y"] if with_next else ["x", "y"]
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            arrays = [file[name].astype(np.float64) for name in names]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ConfigError(
            f"{key}: cannot read {path} ({error}). Give an .npz file with the arrays {', '.join(names)}."
        ) from error
    count = max(arrays[1].size, 1)
    for name, array in zip(names, arrays, strict=True):
        shape = (count, width) if name.endswith("x") else (count,)
        if array.shape != shape or not np.isfinite(array).all():
            raise ConfigError(
                f"{key}: {name} in {path} has shape {array.shape}. "
                f"This setting needs finite numbers of shape {shape}, one state to a row."
            )
    return States(*arrays)


DrawStarts = Callable[[np.random.RandomState, int], np.ndarray]
RollOut = Callable[[np.ndarray], Episodes]


def sample_visited(draw_starts: DrawStarts, roll_out: RollOut, seed: int) -> States:
    """Start episodes until they hold 10,000,000 states, then choose 500 with the same generator.

    Only the lengths are kept: the chosen states' episodes are simulated a second time.
    """
    generator, lengths, seen = np.random.RandomState(seed), [], 0
    while seen < VISITS:
        lengths.append(roll_out(draw_starts(generator, BATCH)).lengths.copy())
        seen += lengths[-1].sum()
    ends = np.concatenate(lengths).cumsum()
    count = int(np.searchsorted(ends, VISITS)) + 1

    generator.seed(seed)  # the last batch drew too many starts
    starts = draw_starts(generator, count)
    chosen = generator.choice(VISITS, SAMPLES)
    holders = np.searchsorted(ends, chosen, side="right")
    episodes = roll_out(starts[holders])
    rows = episodes.lengths.cumsum() - (ends[holders] - chosen)
    return States(episodes.observations[rows], episodes.returns[rows].astype(np.float64))


def cached_states(name: str, width: int, draw: Callable[[], States]) -> States:
    """States kept in the user's cache folder, since sampling takes seconds.

    `name` and the code of cfbench's settings must pin them down. An edit to that code samples them anew.
    """
    if _sources() != SOURCES_AT_IMPORT:  # which of the two versions would run is not known
        return draw()
    path = user_cache_path("cfbench") / "states" / f"{name}-{SOURCES_AT_IMPORT}.npz"
    with contextlib.suppress(ConfigError):
        return read_states(path, name, width)
    states = draw()
    with contextlib.suppress(OSError):  # a read-only home costs only time
        if _sources() == SOURCES_AT_IMPORT:
            states.save(path)
    return states


def _sources() -> str:
    files = sorted(path for path in Path(__file__).parent.rglob("*.py") if path.stem.isidentifier())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:12]


SOURCES_AT_IMPORT = _sources()
