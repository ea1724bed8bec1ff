"""A user's code, written against commit 0256cce. It must go on working unedited."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pydantic
import torch
from cfbench.methods.base import Method, Step
from cfbench.methods.batch import Batch, column_widths
from cfbench.methods.l2_init import L2Init
from cfbench.settings.lessons import Lesson, LessonPhase

from cfbench.errors import ConfigError
from cfbench.schema import CHECKED, Count
from cfbench.settings.base import Phase, Setting
from cfbench.settings.examples import Examples, Problem, Stretch, digest


@dataclass(frozen=True)
class EveryHook(Method):
    """Its pull differs along the row, so it shows where each weight lies."""

    strength: float

    def check(self, problem, optimizer):
        if optimizer.arguments["lr"] > 1:
            raise ConfigError(f"optimizer.lr: too large for {optimizer.name} and {problem.objective}.")

    def draws(self, problem):
        return 2

    def start(self, weights, problem):
        last = weights.new_zeros(len(weights), 1, sum(column_widths(problem)))
        pull = torch.arange(weights.shape[1]).remainder(7).expand_as(weights) * self.strength
        return {"last": last, "pull": pull, "before": weights.clone()}

    def rehearse(self, step: Step):
        both = Batch(torch.cat([step.batch.data, step.state["last"]], 1), step.batch.problem)
        both.shares[:, -1].mul_(step.uniform[:, :1])
        return both

    def penalty_gradient(self, step):
        return step.state["pull"] * step.weights

    def penalty(self, step):
        return (step.state["pull"] * step.weights**2).sum(1) / 2

    def before_update(self, step):
        step.gradient.clamp_(-3, 3)
        step.state["before"].copy_(step.weights)

    def after_update(self, step):
        step.weights.lerp_(step.state["before"], (step.count % 2) / 4)
        step.weights.add_(step.noise() * step.uniform[:, 1:], alpha=1e-3)
        step.state["last"].copy_(step.batch.data[:, :1])


@pydantic.dataclasses.dataclass(frozen=True, config=CHECKED)
class DriftingL2(L2Init):
    def after_update(self, step):
        step.state["initial"].lerp_(step.weights, 0.05)


@pydantic.dataclasses.dataclass(frozen=True, config=CHECKED)
class Quadrants(Setting):
    """Two tasks of two classes, in the manner of the permuted setting."""

    phase_readings: ClassVar[frozenset[str]] = frozenset({"hits", "seen"})

    batch_size: Count

    @property
    def problem(self):
        return Problem((2,), 4, "classification", self.batch_size, multi_head=True)

    def _examples(self, seed, task):
        points = np.random.RandomState(seed).uniform(-1, 1, (50, 2)).astype(np.float32)
        allowed = np.tile(np.arange(4) // 2 == task, (50, 1))
        return Examples(points, 2 * task + (points[:, task] > 0), allowed=allowed)

    @cached_property
    def test(self):
        parts = [vars(self._examples(9, task)) for task in (0, 1)]
        names = ("inputs", "targets", "allowed")
        joined = {name: np.concatenate([part[name] for part in parts]) for name in names}
        return Examples(**joined, tasks=np.arange(100) // 50)

    @cached_property
    def probes(self):
        return Examples(self.test.inputs[::20], self.test.targets[::20], allowed=self.test.allowed[::20])

    @property
    def probe_error(self):
        return "cross_entropy"

    @property
    def phase_tasks(self):
        return np.eye(2, dtype=bool)

    def fingerprint(self):
        return digest(self.test.inputs)

    def stream(self, seeds):
        for task in (0, 1):
            lessons = iter([Lesson(self._examples(task, task), task)])
            yield LessonPhase(f"phase_{task + 1}", seeds, lessons, -(-50 // self.batch_size), self.batch_size)


class Countdown(Phase):
    length = 12

    def __init__(self, seeds, examples):
        super().__init__(seeds)
        self.examples = examples

    def next_stretch(self, most):
        steps = np.minimum(most, self.length - self.clock)
        rows = (self.clock[:, None] + np.arange(steps.max())) % len(self.examples)
        return Stretch(self.examples, rows[:, :, None], steps)

    def advance(self, stretch, hits):
        self.clock = self.steps = self.steps + stretch.steps
        self.ended = self.clock == self.length

    def readings(self):
        return {}


@dataclass(frozen=True)
class Line(Setting):
    """Plain regression, with a phase of its own making."""

    phase_readings: ClassVar[frozenset[str]] = frozenset()
    problem = Problem((1,), 1, "value")
    probe_error = "squared"

    @cached_property
    def test(self):
        inputs = np.linspace(-1, 1, 5, dtype=np.float32)
        return Examples(inputs[:, None], 2 * inputs)

    @property
    def probes(self):
        return self.test

    def fingerprint(self):
        return ""

    def stream(self, seeds):
        yield Countdown(len(seeds), self.test)
