"""Objectives: what a learner's loss is. Importing this does not import PyTorch."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic.dataclasses import dataclass

from cfbench.errors import ConfigError
from cfbench.schema import CHECKED
from cfbench.settings.base import Setting
from cfbench.settings.examples import Error, Problem

if TYPE_CHECKING:
    from torch import Tensor

    from cfbench.batch import Batch


class Objective(ABC):
    """What each example's outputs should be, and the loss for missing that. Subclasses are dataclasses."""

    classifies: ClassVar[bool]  # targets are classes, and not values
    readings: ClassVar[frozenset[str]]  # what metrics may ask about the test data

    def check(self, setting: Setting) -> None:
        """Raise `ConfigError` if the setting's examples are of another kind."""
        usual = usual_objective(setting.problem)
        if self.classifies != usual.classifies:
            raise ConfigError(
                f"objective: {type(self).__name__} does not suit this setting's targets. "
                f"Use objective={type(usual).__name__.lower()}."
            )

    def goals(self, batch: Batch, predict: Callable[[Tensor], Tensor]) -> Tensor:
        """(examples,): what to aim for. `predict` gives outputs through which no gradient flows."""
        return batch.targets

    @abstractmethod
    def losses(self, outputs: Tensor, goals: Tensor, batch: Batch) -> Tensor:
        """(examples,), from outputs of (examples, outputs)."""


@dataclass(frozen=True, config=CHECKED)
class Classification(Objective):
    """Cross-entropy, among the outputs that an example allows."""

    classifies: ClassVar[bool] = True
    readings: ClassVar[frozenset[str]] = frozenset({"test_predictions", "test_targets"})

    def losses(self, outputs: Tensor, goals: Tensor, batch: Batch) -> Tensor:
        return errors("cross_entropy", outputs, goals, batch)


@dataclass(frozen=True, config=CHECKED)
class Regression(Objective):
    """The squared error (v(x) - y)², with no ½."""

    classifies: ClassVar[bool] = False
    readings: ClassVar[frozenset[str]] = frozenset({"test_values"})

    def check(self, setting: Setting) -> None:
        super().check(setting)
        first = next(setting.stream([0])).next_stretch(np.ones(1, np.int64))
        if first.examples.next_inputs is not None:
            raise ConfigError("objective: this setting's targets are rewards, not values. Use objective=td.")

    def losses(self, outputs: Tensor, goals: Tensor, batch: Batch) -> Tensor:
        return errors("squared", outputs, goals, batch)


@dataclass(frozen=True, config=CHECKED)
class TD(Objective):
    """Semi-gradient TD(0): the squared error (v(s) - r - v(s'))², with no ½ and no gradient through v(s').

    Sutton 1988, "Learning to Predict by the Methods of Temporal Differences". v(s') counts for nothing
    after an episode's last step, or where an example has no next state.
    """

    classifies: ClassVar[bool] = False
    readings: ClassVar[frozenset[str]] = frozenset({"test_values"})

    def goals(self, batch: Batch, predict: Callable[[Tensor], Tensor]) -> Tensor:
        if batch.next_inputs is None or batch.discounts is None:
            return batch.targets
        return batch.targets + batch.discounts * predict(batch.next_inputs)[:, 0]

    def losses(self, outputs: Tensor, goals: Tensor, batch: Batch) -> Tensor:
        return errors("squared", outputs, goals, batch)


BUILT_IN = (Classification, Regression, TD)


def usual_objective(problem: Problem) -> Objective:
    """The objective of a setting whose YAML file names none."""
    return {"classification": Classification, "value": TD}[problem.objective]()


def errors(error: Error, outputs: Tensor, goals: Tensor, batch: Batch) -> Tensor:
    """(examples,): an error by its name, as a loss or as the J of interference."""
    if error == "squared":
        return (outputs[:, 0] - goals).square()
    if error == "cross_entropy" and goals.ndim == 2:  # a share for each class, as from mixup
        return -(competing(outputs, batch).log_softmax(1).where(goals > 0, 0) * goals).sum(1)
    if error == "cross_entropy":
        return -competing(outputs, batch).log_softmax(1).gather(1, goals[:, None])[:, 0]
    return (competing(outputs, batch).argmax(1) != goals).to(outputs.dtype)


def competing(outputs: Tensor, batch: Batch) -> Tensor:
    """The outputs, with -inf for those that belong to another task's head."""
    return outputs if batch.allowed is None else outputs.masked_fill(~batch.allowed, -math.inf)
