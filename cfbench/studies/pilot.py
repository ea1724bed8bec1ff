"""How long a seed of a job takes, going by a short timed run."""

import time
from collections.abc import Callable

from cfbench.results.job import Job
from cfbench.run.loop import run_stack

PILOT_SECONDS = 0.2
LONGEST_SECONDS = 10.0  # to wait for a seed's end
WARM_UP_STRETCHES = 20

Ticks = list[tuple[float, float]]  # the time so far, and the share done


class _Enough(Exception):
    """Ends a pilot run."""


def seconds_a_seed(job: Job) -> tuple[float, bool]:
    """Also says whether a seed was given up on, so that the time is too short."""
    seeds = list(job.seeds[: job.engine.stack_size])
    # Compiling and loading are paid for here.
    _run(job, seeds[:1], lambda ticks: _has_advanced(ticks) or len(ticks) >= WARM_UP_STRETCHES)
    if next(job.experiment.setting.stream(seeds[:1])).length is None:
        return _time_whole_seeds(job)
    return _time_a_start(job, seeds) / len(seeds), False


def _time_a_start(job: Job, seeds: list[int]) -> float:
    """The time that the whole stack would take. Setting up, which the first stretch includes, counts once."""
    ticks, stopped = _run(
        job, seeds, lambda ticks: _has_advanced(ticks) and ticks[-1][0] >= ticks[0][0] + PILOT_SECONDS
    )
    (start, first), (end, last) = ticks[0], ticks[-1]
    return start + (end - start) * (1 - first) / (last - first) if stopped else end


def _time_whole_seeds(job: Job) -> tuple[float, bool]:
    """Where a phase lasts until it is learned, its start does not tell how long it will be."""
    times = []
    for seed in job.seeds:
        ticks, stopped = _run(job, [seed], lambda ticks: ticks[-1][0] >= LONGEST_SECONDS)
        times.append(ticks[-1][0])
        if sum(times) >= PILOT_SECONDS:
            break
    return sum(times) / len(times), stopped


def _has_advanced(ticks: Ticks) -> bool:
    return ticks[-1][1] > ticks[0][1] + 0.02


def _run(job: Job, seeds: list[int], enough: Callable[[Ticks], bool]) -> tuple[Ticks, bool]:
    """The ticks of a run, and whether it was stopped before its end."""
    began = time.process_time()
    ticks: Ticks = []

    def tick(share: float) -> None:
        ticks.append((time.process_time() - began, share))
        if enough(ticks):
            raise _Enough

    try:
        run_stack(job.experiment, job.engine, seeds, tick)
    except _Enough:
        return ticks, True
    return [*ticks, (time.process_time() - began, 1)], False
