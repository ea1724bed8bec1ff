"""A data set split by class into tasks, in the three scenarios of Hsu et al. (2018)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from cfbench.errors import ConfigError
from cfbench.schema import CHECKED, Count, Index, Positive
from cfbench.settings.base import Phase
from cfbench.settings.datasets import Classes, Images
from cfbench.settings.examples import Examples, Problem
from cfbench.settings.holdout import Epoch, EpochPhase, HoldoutSetting


@dataclass(frozen=True, config=CHECKED)
class SplitTasks(HoldoutSetting):
    """`conf/setting/split_mnist.yaml` explains each field."""

    scenario: Literal["task", "domain", "class"]
    tasks: Annotated[tuple[Classes, ...], Field(min_length=1)]
    batch_size: Annotated[Count, Field(le=100_000)]
    epochs: Count
    padding: Annotated[Index, Field(le=16)]
    mean: Annotated[float, Field(strict=True)]
    deviation: Positive

    def __post_init__(self) -> None:
        if len(set(self.classes)) < len(self.classes):
            raise ConfigError("setting.tasks: a class is listed twice. Put each in one task.")
        if self.scenario == "domain" and len(set(map(len, self.tasks))) > 1:
            raise ConfigError(
                "setting.tasks: in the domain scenario tasks share their outputs. "
                "Give each the same number of classes."
            )

    @property
    def classes(self) -> np.ndarray:
        return np.concatenate(self.tasks)

    @property
    def problem(self) -> Problem:
        shape = self.train_images.pixels.shape[1:]
        if self.padding and len(shape) < 2:
            raise ConfigError("setting.padding: these inputs are not images. Set setting.padding=0.")
        shape = (*shape[:-2], *(side + 2 * self.padding for side in shape[-2:]))
        outputs = len(self.tasks[0]) if self.scenario == "domain" else len(self.classes)
        return Problem(shape, outputs, "classification", self.batch_size, self.scenario == "task")

    @cached_property
    def test(self) -> Examples:
        images = self.test_images
        rows = np.flatnonzero(np.isin(images.labels, self.classes))
        return replace(self.examples(images, rows), tasks=self._task_of[self._places(images.labels[rows])])

    @property
    def phase_tasks(self) -> np.ndarray:
        return np.eye(len(self.tasks), dtype=bool)

    def fingerprint(self) -> str:
        labels = self.train_images.labels
        if absent := np.setdiff1d(self.classes, labels).tolist():
            raise ConfigError(
                f"setting.tasks: the data set has no classes {absent}. "
                f"Choose among its classes {labels.min()} to {labels.max()}."
            )
        return super().fingerprint()

    def stream(self, seeds: Sequence[int]) -> Iterator[Phase]:
        for task, classes in enumerate(self.tasks):
            rows = np.flatnonzero(np.isin(self.train_images.labels, classes))
            length = self.epochs * math.ceil(len(rows) / self.batch_size)
            yield EpochPhase(f"phase_{task + 1}", seeds, self._epochs(task, rows), length, self.batch_size)

    def examples(self, images: Images, rows: np.ndarray) -> Examples:
        inputs = images.inputs(rows).reshape(-1, *images.pixels.shape[1:])
        if self.padding:
            inputs = np.pad(inputs, [(0, 0)] * (inputs.ndim - 2) + [(self.padding, self.padding)] * 2)
        inputs = (inputs.reshape(len(rows), -1) - np.float32(self.mean)) / np.float32(self.deviation)
        places = self._places(images.labels[rows])
        if self.scenario == "domain":
            return Examples(inputs, places % len(self.tasks[0]))
        heads = self._task_of[places, None] == self._task_of
        return Examples(inputs, places, allowed=heads if self.scenario == "task" else None)

    @property
    def _task_of(self) -> np.ndarray:
        """The task of each of `classes`."""
        return np.repeat(np.arange(len(self.tasks)), [len(classes) for classes in self.tasks])

    def _places(self, labels: np.ndarray) -> np.ndarray:
        """Where each label stands in `classes`."""
        return (labels[:, None] == self.classes).argmax(1)

    def _epochs(self, task: int, rows: np.ndarray) -> Iterator[Epoch]:
        examples = self.examples(self.train_images, rows)
        for epoch in range(self.epochs):
            yield Epoch(examples, task, epoch)
