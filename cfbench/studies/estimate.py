"""A dry run: a study's jobs, and about how long those that are unfinished will take."""

import time
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cfbench.results.job import Job
from cfbench.results.store import new_result
from cfbench.run.loop import run_stack
from cfbench.studies.overrides import as_text
from cfbench.studies.plan import Plan, Planned

PILOT_SECONDS = 0.2


class _Enough(Exception):
    """Ends a pilot run."""


def print_dry_run(plans: Sequence[Plan]) -> None:
    table = Table(Column("Learner", overflow="fold"), "Stage", "Jobs", "Seeds", "To run", "Minutes", box=None)
    seen: set[str] = set()
    unfinished, total = 0, 0.0
    for plan in plans:
        for stage, jobs in _stages(plan):
            fresh = [planned.job for planned in jobs if planned.job.id not in seen]
            seen.update(job.id for job in fresh)
            left = [count for job in fresh if (count := _seeds_left(job))]
            minutes = sum(left) * _seconds_a_seed(fresh[len(fresh) // 2]) / 60 if left else 0
            unfinished, total = unfinished + len(left), total + minutes
            seeds = jobs[0].job.seeds
            cells = [
                plan.arm.name,
                stage,
                len(jobs),
                f"{seeds[0]} to {seeds[-1]}",
                len(left),
                f"{minutes:.1f}",
            ]
            table.add_row(*(Text(str(cell)) for cell in cells))
    console = Console()
    console.print(table)
    console.print(
        f"About {len(seen)} jobs, {unfinished} of them still to run: roughly {total:.1f} core-minutes."
    )
    console.print("That goes by a short timed run of one job in each row. Nothing was saved.")


def _stages(plan: Plan) -> Iterator[tuple[str, list[Planned]]]:
    """Until selection has run, the thesis's choice is the best guess of what it will choose."""
    if plan.trials:
        grids = [
            f"{key} {as_text(values[0])} to {as_text(values[-1])}" for key, values in plan.arm.grid.items()
        ]
        yield f"tune {', '.join(grids)}", [planned for _, planned in plan.trials]
    yield "evaluate", [plan.published or plan.evaluation]


def _seeds_left(job: Job) -> int:
    return len(job.seeds if job.rerun else new_result(job).missing_seeds)


def _seconds_a_seed(job: Job) -> float:
    """Time the start of one stack of seeds. The first pilot pays for compiling and loading."""
    seeds = list(job.seeds[: job.engine.stack_size])
    _pilot(job, seeds[:1], 0)
    if next(job.experiment.setting.stream(seeds[:1])).length is None:
        return _time_whole_seeds(job)
    return _pilot(job, seeds, PILOT_SECONDS) / len(seeds)


def _time_whole_seeds(job: Job) -> float:
    """Where a phase lasts until it is learned, its start does not tell how long it will be."""
    began = time.process_time()
    times = []
    for seed in job.seeds:
        run_stack(job.experiment, job.engine, [seed], lambda share: None)
        times.append(time.process_time() - began)
        if times[-1] >= PILOT_SECONDS:
            break
    return times[-1] / len(times)


def _pilot(job: Job, seeds: list[int], seconds: float) -> float:
    """The time that the whole stack would take. Setting up, which the first stretch includes, counts once."""
    began = time.process_time()
    ticks: list[tuple[float, float]] = []  # the time so far, and the share done

    def tick(share: float) -> None:
        ticks.append((time.process_time() - began, share))
        if share > ticks[0][1] + 0.02 and ticks[-1][0] >= ticks[0][0] + seconds:
            raise _Enough

    try:
        run_stack(job.experiment, job.engine, seeds, tick)
    except _Enough:
        (start, first), (end, last) = ticks[0], ticks[-1]
        return start + (end - start) * (1 - first) / (last - first)
    return time.process_time() - began
