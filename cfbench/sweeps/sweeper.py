"""The sweeper: it checks every job, skips the finished ones and launches the rest."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, TypeVar

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from cfbench import tracking
from cfbench.config.compose import Composer
from cfbench.config.overrides import expand
from cfbench.results.job import Job
from cfbench.results.result import Result
from cfbench.results.store import find_result, mark_current
from cfbench.sweeps.launching import check_hydra, check_job, launch, local_gpus, make_launcher, uses_joblib
from cfbench.sweeps.names import differing_keys, job_name, run_name, sweep_name
from cfbench.sweeps.task import LaunchFolder, Status, Task, describe, track

T = TypeVar("T")


@dataclass
class SweepJob:
    """A job of one command, and what became of it."""

    checked: Job
    overrides: list[str]
    name: str  # on the terminal
    run_name: str  # in MLflow
    state: Literal["waiting", "skipped", "done", "failed"] = "waiting"
    result: Result | None = None  # once it is complete
    cause: str = ""
    log: Path | None = None

    def skip_if_finished(self) -> None:
        """Take the stored result if it is complete, unless the job is to be rerun."""
        result = None if self.checked.rerun else find_result(self.checked.results_dir, self.checked.id)
        if result and result.complete:
            self.state, self.result = "skipped", result
            mark_current(self.checked)

    def settle(self, status: Status, log: Path) -> None:
        """Take the job's last word, as far as its files bear it out."""
        with suppress(OSError):  # until the folder is opened again, NFS remembers that it had no record
            os.scandir(self.checked.results_dir / "jobs").close()
        result = find_result(self.checked.results_dir, self.checked.id)
        if result and result.complete and status.state == "done":
            self.state, self.result = "done", result
        elif status.state != "running":
            self.state, self.cause, self.log = "failed", status.cause or "its files are gone", log
        if result and not result.complete:
            tracking.log_stopped(result)

    def track(self, sweep: str | None) -> None:
        """Log the result. If that goes wrong in a way that `sync` would not mend, the job has failed."""
        try:
            if self.result:
                track(self.result, tracking.Labels(self.run_name, sweep))
        except Exception as error:
            self.state, self.cause = "failed", f"it is saved, but MLflow did not take it. {describe(error)}"


class Display(Protocol):
    """What shows a sweep's progress."""

    def count(self, items: Sequence[T], doing: str) -> Iterable[T]:
        """Pass on items that take a while to go through."""

    def watch(self, folder: LaunchFolder, jobs: Sequence[SweepJob]) -> AbstractContextManager[None]:
        """Follow the jobs of a launch for as long as the block lasts."""


class ResumingSweeper(Sweeper):
    """Sweeps a grid as Hydra's basic sweeper does. A study gives it stages through `check` and `run`."""

    def __init__(self, composer: Composer, hydra_overrides: list[str], display: Display) -> None:
        self.composer, self.hydra_overrides, self.display = composer, hydra_overrides, display
        self.name: str | None = None  # what groups its runs in MLflow
        self.jobs: dict[str, SweepJob] = {}  # by job id, so that duplicates run once
        self._checked: dict[tuple[str, ...], Job] = {}
        self._seats: Path | None = None

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction | None, config: DictConfig
    ) -> None:
        check_hydra(config)
        self.context, self.master = hydra_context, config

    def sweep(self, arguments: list[str]) -> list[Result | None]:
        params = self.master.hydra.sweeper.params or {}
        arguments = [*(f"{key}={values}" for key, values in params.items()), *arguments]
        grid = expand(arguments, self.composer)
        self.name = sweep_name(arguments) if len(grid) > 1 else None
        return self.run(grid)

    def check(self, grid: list[list[str]]) -> list[Job]:
        """Compose and check each list of overrides. Nothing is written."""
        unseen = [
            overrides for overrides in dict.fromkeys(map(tuple, grid)) if overrides not in self._checked
        ]
        for overrides in self.display.count(unseen, "Checking"):
            self._checked[overrides] = check_job(self.composer.configure([*self.hydra_overrides, *overrides]))
        return [self._checked[tuple(overrides)] for overrides in grid]

    def run(self, grid: list[list[str]]) -> list[Result | None]:
        """Each job's complete result, or None if it failed."""
        checked = self.check(grid)
        keys = differing_keys([*(job.overrides for job in self.jobs.values()), *grid])
        new = []
        for each, overrides in zip(checked, grid, strict=True):
            if each.id not in self.jobs:
                names = job_name(overrides, keys, each.choices), run_name(overrides, keys, each.choices)
                job = self.jobs[each.id] = SweepJob(each, overrides, *names)
                job.skip_if_finished()
                new.append(job)
        if waiting := [job for job in new if job.state == "waiting"]:
            self._launch(waiting, keys)
        for job in new:
            if job.result and self.name:
                tracking.join_sweep(job.checked.results_dir, job.checked.id, self.name)
        unlogged = [job for job in new if job.result and not tracking.is_logged(job.result)]
        for job in self.display.count(unlogged, "Logging"):  # after a compute node, an outage or a kill
            job.track(self.name)
        return [self.jobs[each.id].result for each in checked]

    def _launch(self, jobs: list[SweepJob], keys: tuple[str, ...]) -> None:
        folder = LaunchFolder.under(Path(self.master.hydra.sweep.dir))
        self._seats = self._seats or folder.path
        shares_gpus = uses_joblib(self.master) and any(job.checked.engine.device == "cuda" for job in jobs)
        task = Task(folder, self.name, keys, local_gpus() if shares_gpus else (), self._seats)
        size = self.master.hydra.sweeper.max_batch_size or len(jobs)
        launcher = make_launcher(self.context, self.master, task, min(size, len(jobs)))
        calls = [(job.checked.id, [*self.hydra_overrides, *job.overrides]) for job in jobs]
        try:
            with folder.opened(), self.display.watch(folder, jobs):
                for start in range(0, len(jobs), size):
                    launch(launcher, task, dict(calls[start : start + size]))
        finally:
            for job_id, status in folder.statuses({job.checked.id for job in jobs}).items():
                self.jobs[job_id].settle(status, folder.log(job_id))
