"""A dry run: a study's jobs, and about how long those that are unfinished will take."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import track
from rich.table import Column, Table
from rich.text import Text

from cfbench.results.job import Job
from cfbench.results.store import new_result
from cfbench.studies.overrides import as_text
from cfbench.studies.pilot import seconds_a_seed
from cfbench.studies.plan import Plan, Planned


def print_dry_run(plans: Sequence[Plan]) -> None:
    table = Table(Column("Learner", overflow="fold"), "Stage", "Jobs", "Seeds", "To run", "Minutes", box=None)
    seen: set[str] = set()
    unfinished, total, any_cut = 0, 0.0, False
    stderr = Console(stderr=True)
    for plan in track(plans, "Timing", console=stderr, transient=True, disable=not stderr.is_terminal):
        for stage, jobs in _stages(plan):
            fresh = [planned.job for planned in jobs if planned.job.id not in seen]
            seen.update(job.id for job in fresh)
            left = [count for job in fresh if (count := _seeds_left(job))]
            seconds, cut = seconds_a_seed(fresh[len(fresh) // 2]) if left else (0, False)
            minutes = sum(left) * seconds / 60
            unfinished, total, any_cut = unfinished + len(left), total + minutes, any_cut or cut
            seeds = jobs[0].job.seeds
            cells = [
                plan.arm.name,
                stage,
                len(jobs),
                f"{seeds[0]} to {seeds[-1]}",
                len(left),
                f"{minutes:.1f}" + "+" * cut,
            ]
            table.add_row(*(Text(str(cell)) for cell in cells))
    console = Console()
    console.print(table)
    in_all = f"{len(seen)} job{'s' * (len(seen) != 1)}"
    console.print(f"About {in_all}, {unfinished} of them still to run: roughly {total:.1f} core-minutes.")
    console.print("That goes by a short timed run of one job in each row. Nothing was saved.")
    if any_cut:
        console.print("A row with + may take far longer: its timed seed was stopped before its end.")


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
