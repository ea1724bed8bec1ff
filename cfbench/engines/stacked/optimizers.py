"""What the torch engine needs of an optimizer, and the thesis's four as updates of a whole stack at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from cfbench.engines.rules import Rule
from cfbench.engines.stacked.state import Group, State

FLOOR = 1e-36  # under the square root, so that eps=0 gives no 0 / 0; it is lost beside any usual eps


class Evaluation(Protocol):
    """The objective of some rows at their weights, with any penalty."""

    @property
    def gradient(self) -> Tensor:
        """(rows, size)"""

    def loss(self) -> Tensor:
        """(rows,)"""

    def again(self, row: int) -> "Evaluation":
        """That of one row alone, after its weights have moved."""


Descend = Callable[[Evaluation], None]


class Optimizers(ABC):
    """The optimizers of one learner's seeds."""

    @abstractmethod
    def start(self, weights: Tensor) -> Group: ...

    @abstractmethod
    def bind(self, state: State, trial: bool) -> Descend:
        """A function that updates these rows. In a `trial`, nothing outside `state` may change."""


class Fused(Optimizers):
    def __init__(self, rule: Rule) -> None:
        self.rule = rule

    def start(self, weights: Tensor) -> Group:
        moments = {"sgd": "", "momentum": "m", "rmsprop": "v", "adam": "mv"}[self.rule.kind]
        state = {moment: torch.zeros_like(weights) for moment in moments}
        if self.rule.kind == "adam":
            state["powers"] = weights.new_ones(len(weights), 2, dtype=torch.float64)  # β1^t and β2^t
        return state

    def bind(self, state: State, trial: bool) -> Descend:
        update = getattr(Updates(self.rule, state["network"]["weights"]), self.rule.kind)
        update = partial(update, **state["optimizer"])
        return lambda evaluation: update(evaluation.gradient)


class Updates:
    """The formulas of `Rule`. Constants are tensors, which PyTorch takes faster than Python's numbers."""

    def __init__(self, rule: Rule, weights: Tensor) -> None:
        self.rule, self.weights = rule, weights
        constants = weights.new_tensor([rule.beta1, rule.beta2, rule.eps, FLOOR, 1], dtype=torch.float64)
        self.betas, self.one = constants[:2], constants[4]
        self.beta2, self.eps, self.floor = constants[1:4].float()
        self.corrections = weights.new_empty(len(weights), 2)
        self.correction1, self.correction2 = self.corrections.split(1, 1)

    def sgd(self, gradient: Tensor) -> None:
        self.weights.add_(gradient, alpha=-self.rule.lr)

    def momentum(self, gradient: Tensor, m: Tensor) -> None:
        self.sgd(torch.add(gradient, m, alpha=self.rule.beta1, out=m))

    def rmsprop(self, gradient: Tensor, v: Tensor) -> None:
        v.mul_(self.beta2).addcmul_(gradient, gradient, value=1 - self.rule.beta2)
        self.weights.addcdiv_(gradient, take_root(v + self.floor).add_(self.eps), value=-self.rule.lr)

    def adam(self, gradient: Tensor, m: Tensor, v: Tensor, powers: Tensor) -> None:
        m.lerp_(gradient, 1 - self.rule.beta1)
        v.mul_(self.beta2).addcmul_(gradient, gradient, value=1 - self.rule.beta2)
        torch.sub(self.one, powers.mul_(self.betas), out=self.corrections)
        scale = take_root(torch.addcdiv(self.floor, v, self.correction2)).add_(self.eps)
        self.weights.addcdiv_(m, scale.mul_(self.correction1), value=-self.rule.lr)


def take_root(squares: Tensor) -> Tensor:
    """In place, and correctly rounded. PyTorch asks MKL, whose last bit depends on the processor."""
    if not squares.is_cpu:
        return squares.sqrt_()
    array = squares.numpy()
    np.sqrt(array, out=array)
    return squares
