"""A study's jobs, all checked before any is launched."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cfbench.errors import ConfigError
from cfbench.report.directions import better
from cfbench.results.job import Job
from cfbench.results.result import Result
from cfbench.studies.arms import Arm
from cfbench.studies.definition import Config
from cfbench.studies.overrides import as_overrides


class Runner(Protocol):
    def check(self, jobs: list[list[str]]) -> list[Job]: ...

    def run(self, jobs: list[list[str]]) -> list[Result | None]: ...


@dataclass(frozen=True)
class Planned:
    overrides: list[str]
    job: Job

    def values(self, keys: Sequence[str]) -> Config:
        """What some dotted keys came to, so that `2**-4` and `0.0625` are the same."""
        found: Config = {}
        for key in keys:
            value: Any = self.job.choices.get(key, self.job.config)
            for part in [] if key in self.job.choices else key.lstrip("+").split("."):
                value = value.get(part) if isinstance(value, dict) else None
            found[key] = value
        return found


@dataclass(frozen=True)
class Plan:
    arm: Arm
    trials: list[tuple[Config, Planned]]  # one for each point of the grid
    evaluation: Planned  # where there is a grid, at its middle, until selection says where
    published: Planned | None


class Planner:
    """Checks and runs configs, each only once however many arms share it."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.checked: dict[tuple[str, ...], Planned] = {}
        self.results: dict[str, Result | None] = {}

    def check(self, configs: Sequence[Config]) -> list[Planned]:
        wanted = [tuple(as_overrides(config)) for config in configs]
        if new := [list(each) for each in dict.fromkeys(wanted) if each not in self.checked]:
            for overrides, job in zip(new, self.runner.check(new), strict=True):
                self.checked[tuple(overrides)] = Planned(overrides, job)
        return [self.checked[each] for each in wanted]

    def run(self, jobs: Sequence[Planned]) -> None:
        if new := {each.job.id: each.overrides for each in jobs if each.job.id not in self.results}:
            self.results.update(zip(new, self.runner.run(list(new.values())), strict=True))

    def plan(self, arms: Sequence[Arm]) -> list[Plan]:
        """A job of each kind is checked first, so that a mistake is found before the long grids are."""
        for arm in arms:
            stages = [arm.evaluation, arm.selection] if arm.grid else [arm.evaluation]
            try:
                evaluation, *trials = self.check([stage | _middle(arm) for stage in stages])
            except ConfigError as error:
                raise ConfigError(f"{error}\nThat is in the jobs of the learner {arm.name}.") from error
            for trial in trials:
                _check_selection(arm, trial, evaluation)
        self.check([arm.selection | point for arm in arms for point in arm.points])
        return [self._plan(arm) for arm in arms]

    def _plan(self, arm: Arm) -> Plan:
        trials = zip(arm.points, self.check([arm.selection | point for point in arm.points]), strict=True)
        distinct = {planned.job.id: (point, planned) for point, planned in trials}
        [evaluation] = self.check([arm.evaluation | _middle(arm)])
        published = self.check([arm.published])[0] if arm.published else None
        return Plan(
            arm, list(distinct.values()), published if published and not arm.grid else evaluation, published
        )


def _middle(arm: Arm) -> Config:
    return {key: values[len(values) // 2] for key, values in arm.grid.items()}


def _check_selection(arm: Arm, trial: Planned, evaluation: Planned) -> None:
    if not (arm.select_by and better(arm.select_by, trial.job.config)):
        raise ConfigError(
            f"study.comparisons.{arm.comparison}.select_by: must be total_steps, or a summary such as "
            f"mean_rmsve of a metric that says which way is better, not {arm.select_by!r}. "
            f"The selection's metrics are {', '.join(trial.job.experiment.metrics) or 'none'}."
        )
    tuning, judging = trial.job.seeds, evaluation.job.seeds
    if judging.start < tuning.stop and tuning.start < judging.stop:
        raise ConfigError(
            f"seed: seeds {tuning.start} to {tuning.stop - 1} tune {arm.name}, so they cannot also "
            f"evaluate it. Use seed={tuning.stop} or more, or fewer study.selection_seeds."
        )
