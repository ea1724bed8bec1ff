"""Methods written for a stack of seeds, with flat weights and no autograd, and their adapter.

Programs import these as `Method`, `Step` and `Batch`, from `cfbench.methods.base` and `.batch`.
"""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from cfbench.batch import Batch
from cfbench.errors import ConfigError
from cfbench.learner.learner import Learner, Method, Step
from cfbench.learner.randomness import noise
from cfbench.objectives import usual_objective
from cfbench.settings.examples import Problem
from cfbench.target import Target


class StackedBatch:
    """Each example is one float32 row of `data`, so that storing or joining examples is one operation.

    `data` is (seeds, examples, columns), and these are views of its columns:

        inputs       flattened
        next_inputs  value prediction only
        targets      one-hot classes, or rewards
        allowed      1 for the outputs that compete; only with a head for each task
        discounts    one column; value prediction only
        shares       the last column: the example's weight in the loss, and 0 where it only fills the batch

    Those that a problem lacks have no columns.
    """

    def __init__(self, data: Tensor, problem: Problem) -> None:
        self.data, self.problem = data, problem
        columns = data.split_with_sizes(column_widths(problem), -1)
        self.inputs, self.next_inputs, self.targets, self.allowed, self.discounts, self.shares = columns


@cache
def column_widths(problem: Problem) -> tuple[int, ...]:
    """How many columns each part of a `StackedBatch` has.

    >>> column_widths(Problem((2,), 1, "value"))
    (2, 2, 1, 0, 1, 1)
    """
    by_td = int(not usual_objective(problem).classifies)
    heads = problem.outputs * problem.multi_head
    return problem.inputs, problem.inputs * by_td, problem.outputs, heads, by_td, 1


@dataclass(slots=True)
class StackedStep:
    """One update of a stack of seeds. Every tensor has the seeds on its first axis.

    A row of `weights` is all of a network's trained parameters, and then a few unused zeros.
    """

    batch: StackedBatch  # the new examples
    weights: Tensor  # (seeds, size)
    gradient: Tensor  # (seeds, size), of the loss without the penalty; not yet there in `rehearse`
    count: Tensor  # (seeds, 1) int64: the updates before this one
    state: dict[str, Tensor]  # what `StackedMethod.start` made
    uniform: Tensor  # (seeds, draws) float64 in [0, 1), fresh at each update
    noise: Callable[[], Tensor]  # standard normals shaped like the weights, fresh at each update

    def __setattr__(self, name: str, value: object) -> None:
        if getattr(self, name, value) is not value:
            raise AttributeError(f"replacing step.{name} has no effect: change it in place, as with copy_")
        object.__setattr__(self, name, value)


class StackedMethod:
    """A method for a stack of seeds: hooks round the optimizer's update, called in the order below.

    Subclasses are frozen dataclasses. A hook changes tensors in place, keeps all that it remembers in
    `step.state`, takes its randomness from the step, and never mixes rows. Then seeds stay independent,
    and the engine can copy the whole learner to measure interference.
    """

    capturable: ClassVar[bool] = False  # no hook reads a tensor's value, so a CUDA graph can replay them

    def check(self, problem: Problem, optimizer: Target) -> None:
        """Raise `ConfigError` if the method makes no sense with these."""

    def draws(self, problem: Problem) -> int:
        """How many columns `step.uniform` needs."""
        return 0

    def start(self, weights: Tensor, problem: Problem) -> dict[str, Tensor]:
        """The state before the first update."""
        return {}

    def rehearse(self, step: StackedStep) -> StackedBatch:
        """The examples to learn from, the new ones first."""
        return step.batch

    def penalty_gradient(self, step: StackedStep) -> Tensor | None:
        """(seeds, size): what to add to the gradient that the optimizer sees."""
        return None

    def penalty(self, step: StackedStep) -> Tensor | None:
        """(seeds,): what that adds to the loss, which only an optimizer with a closure sees."""
        return None

    def before_update(self, step: StackedStep) -> None:
        """The gradient is known, and the weights have not moved yet."""

    def after_update(self, step: StackedStep) -> None:
        """The optimizer has moved the weights."""


HOOKS = [name for name, _ in inspect.getmembers(StackedMethod, inspect.isfunction) if name[0] != "_"]


def initial_state(method: StackedMethod, weights: Tensor, problem: Problem) -> dict[str, Tensor]:
    """What the method's `start` makes, checked, and sharing no memory with the weights."""
    state = method.start(weights, problem)
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or tensor.shape[:1] != weights.shape[:1]:
            raise ConfigError(f"method: its state {name!r} must be a tensor with a row for each seed.")
    return {name: tensor.clone() for name, tensor in state.items()}


def pack(batch: Batch, problem: Problem) -> Tensor:
    """(examples, columns): the data of a `StackedBatch`."""
    inputs, classes, heads = batch.inputs.flatten(1), not column_widths(problem)[1], problem.multi_head
    if classes:
        soft = batch.targets.ndim == 2
        middle = [
            batch.targets if soft else one_hot(batch.targets, problem.outputs),
            *[batch.allowed] * heads,
        ]
    elif batch.next_inputs is None:
        middle = [inputs, batch.targets, torch.zeros_like(batch.shares)]
    else:
        middle = [batch.next_inputs.flatten(1), batch.targets, batch.discounts]
    return torch.column_stack([each.float() for each in (inputs, *middle, batch.shares) if each is not None])


def unpack(data: Tensor, problem: Problem) -> Batch:
    """The inverse of `pack`, without the examples that only fill the batch."""
    columns, shape = StackedBatch(data[data[:, -1] != 0], problem), (-1, *problem.input_shape)
    inputs, shares = columns.inputs.reshape(shape), columns.shares[:, 0]
    if column_widths(problem)[1]:
        successors = columns.next_inputs.reshape(shape), columns.discounts[:, 0]
        return Batch(inputs, columns.targets[:, 0], shares, *successors)
    hard = ((columns.targets == 0) | (columns.targets == 1)).all()
    return Batch(
        inputs,
        columns.targets.argmax(1) if hard else columns.targets,
        shares,
        allowed=columns.allowed > 0 if problem.multi_head else None,
    )


class Adapter(Method):
    """Shows one learner to a `StackedMethod` as a stack of one seed."""

    def __init__(self, method: StackedMethod) -> None:
        self.method = method

    def start(self, learner: Learner) -> None:
        self.method.check(learner.problem, learner.recipe.optimizer)
        self.state = initial_state(self.method, _row(learner, learner.parameters.values()), learner.problem)

    def extend_batch(self, learner: Learner, batch: Batch) -> Batch:
        weights, draws = _row(learner, learner.parameters.values()), self.method.draws(learner.problem)
        uniform = learner.uniform(draws + 1)[None]
        self.step = StackedStep(
            StackedBatch(pack(batch, learner.problem)[None], learner.problem),
            weights,
            torch.zeros_like(weights),
            torch.tensor([[learner.count]], device=learner.device),
            self.state,
            uniform[:, :-1],
            lambda: noise(learner.layout, uniform),
        )
        self.first_gradient = True
        if type(self.method).rehearse is StackedMethod.rehearse:
            return batch
        return unpack(self._call(self.method.rehearse, learner).data[0], learner.problem)

    def loss(self, learner: Learner, step: Step) -> Tensor | None:
        """Only its value counts here. `edit_gradient` adds its gradient."""
        penalty = self._call(self.method.penalty, learner)
        return None if penalty is None else penalty[0].clone().requires_grad_()

    @torch.no_grad()
    def edit_gradient(self, learner: Learner, step: Step) -> None:
        gradients = [each.grad for each in learner.parameters.values()]
        first = None if self.first_gradient else self.step.gradient.clone()  # which `after_update` is to see
        self.step.gradient.copy_(_row(learner, gradients))
        penalty = self._call(self.method.penalty_gradient, learner)
        if first is None:
            self._call(self.method.before_update, learner)
        _assign(learner, gradients, self.step.gradient if penalty is None else self.step.gradient + penalty)
        if first is not None:
            self.step.gradient.copy_(first)
        self.first_gradient = False

    def after_step(self, learner: Learner, step: Step) -> None:
        self._call(self.method.after_update, learner)

    @torch.no_grad()
    def _call(self, hook: Callable[[StackedStep], Any], learner: Learner) -> Any:
        """A hook may change the weights. Writing to `.data` leaves the graph of this update usable."""
        if getattr(hook, "__func__", None) is getattr(StackedMethod, hook.__name__, ...):
            return None
        weights = [each.data for each in learner.parameters.values()]
        self.step.weights.copy_(_row(learner, weights))
        result = hook(self.step)
        _assign(learner, weights, self.step.weights)
        return result


def stacked_form(target: Target) -> StackedMethod | None:
    """The method itself, if it is written for a stack."""
    return target() if issubclass(target.load(), StackedMethod) else None  # type: ignore[arg-type]


def make_method(target: Target) -> Method:
    """One seed's own instance of a method of either kind."""
    method = target.load()(**copy.deepcopy(target.arguments))
    return Adapter(method) if isinstance(method, StackedMethod) else method


def _row(learner: Learner, tensors: Iterable[Any]) -> Tensor:
    return learner.layout.flatten(list(tensors))[None]


def _assign(learner: Learner, tensors: Iterable[Any], row: Tensor) -> None:
    for tensor, view in zip(tensors, learner.layout.views(row[0]), strict=True):
        tensor.copy_(view)
