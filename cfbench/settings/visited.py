"""Sampling the states that a policy visits, as the thesis does for its test states."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from cfbench.errors import ConfigError
from cfbench.settings.episodes import Episodes
from cfbench.settings.states import States, read_states

VISITS = 10_000_000
SAMPLES = 500
BATCH = 200  # episodes in memory at once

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
