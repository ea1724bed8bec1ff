"""Five methods as `StackedMethod`s, for the programs that import or derive from them.

They are `cfbench.methods.replay.Replay` and its kin. The options in `conf/method` do not use them.
"""

import math
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from pydantic.dataclasses import dataclass
from torch import Tensor

from cfbench.methods import memory, regularisers
from cfbench.methods.regularisers import TINY
from cfbench.methods.released import StackedBatch, StackedMethod, StackedStep, column_widths
from cfbench.schema import CHECKED, Count, Decay, NonNegative
from cfbench.settings.examples import Problem
from cfbench.target import Target


@dataclass(frozen=True, config=CHECKED)
class Replay(StackedMethod):
    """`memory.Replay` for a stack."""

    capturable: ClassVar[bool] = True

    strength: Decay
    capacity: Count
    samples: Annotated[Count, Field(le=4096)]

    def check(self, problem: Problem, optimizer: Target) -> None:
        memory.check_capacity(self.capacity, problem)

    def draws(self, problem: Problem) -> int:
        return self.samples + problem.batch_size

    def start(self, weights: Tensor, problem: Problem) -> dict[str, Tensor]:
        """One place more than the capacity takes the examples that are not kept."""
        return {
            "memory": weights.new_zeros(len(weights), self.capacity + 1, sum(column_widths(problem))),
            "seen": weights.new_zeros(len(weights), 1, dtype=torch.float64),
        }

    def rehearse(self, step: StackedStep) -> StackedBatch:
        if not self.strength:
            return step.batch
        new, kept = step.batch.data, step.state["memory"]
        places = (step.uniform[:, : self.samples] * step.state["seen"].clamp_max(self.capacity)).long()
        replayed = kept.gather(1, places[:, :, None].expand(-1, -1, kept.shape[2]))
        both = StackedBatch(torch.cat([new, replayed], 1), step.batch.problem)
        new_shares, replayed_shares = both.shares.split_with_sizes([new.shape[1], self.samples], 1)
        new_shares.mul_(1 - self.strength)
        replayed_shares.sign_().mul_(self.strength / self.samples)  # an empty memory has no share
        return both

    def after_update(self, step: StackedStep) -> None:
        new, seen = step.batch.data, step.state["seen"]
        draws = step.uniform[:, self.samples : self.samples + new.shape[1]]
        if new.shape[1] == 1:
            places = self._places(seen.add_(1), draws)
        else:
            real = step.batch.shares[:, :, 0] > 0
            places = self._last_claims(self._places(seen + real.cumsum(1), draws).where(real, self.capacity))
            seen += real.sum(1, keepdim=True)
        step.state["memory"].scatter_(1, places[:, :, None].expand_as(new), new)

    def _places(self, nth: Tensor, draws: Tensor) -> Tensor:
        return torch.where(nth <= self.capacity, nth - 1, draws * nth).long().clamp_max_(self.capacity)

    def _last_claims(self, places: Tensor) -> Tensor:
        """Where examples of one batch draw the same place, the last wins, as if they had come in turn."""
        order = torch.arange(places.shape[1], device=places.device).expand_as(places)
        winners = places.new_zeros(len(places), self.capacity + 1).scatter_reduce_(1, places, order, "amax")
        return places.where(winners.gather(1, places) == order, self.capacity)


@dataclass(frozen=True, config=CHECKED)
class EWC(StackedMethod):
    """`regularisers.EWC` for a stack."""

    capturable: ClassVar[bool] = True

    strength: NonNegative
    decay: Decay
    period: Count

    def check(self, problem: Problem, optimizer: Target) -> None:
        regularisers.check_stiffness(self.strength, optimizer)

    def start(self, weights: Tensor, problem: Problem) -> dict[str, Tensor]:
        return {name: torch.zeros_like(weights) for name in ("fisher", "anchor", "stiffness")}

    def penalty_gradient(self, step: StackedStep) -> Tensor:
        return (step.weights - step.state["anchor"]).mul_(step.state["stiffness"])

    def penalty(self, step: StackedStep) -> Tensor:
        return (self.penalty_gradient(step) * (step.weights - step.state["anchor"])).sum(1) / 2

    def after_update(self, step: StackedStep) -> None:
        fisher, anchor, stiffness = (step.state[name] for name in ("fisher", "anchor", "stiffness"))
        fisher.mul_(self.decay).addcmul_(step.gradient, step.gradient, value=1 - self.decay)
        due = step.count % self.period == self.period - 1
        if due.is_cpu and not due.any():  # a short cut that on a GPU would cost a wait
            return
        importance = fisher / fisher.amax(1, keepdim=True).clamp_min_(TINY)
        torch.where(due, importance.mul_(self.strength), stiffness, out=stiffness)
        torch.where(due, step.weights, anchor, out=anchor)


@dataclass(frozen=True, config=CHECKED)
class L2Init(StackedMethod):
    """`regularisers.L2Init` for a stack."""

    capturable: ClassVar[bool] = True

    strength: NonNegative

    def start(self, weights: Tensor, problem: Problem) -> dict[str, Tensor]:
        return {"initial": weights.clone()}

    def penalty_gradient(self, step: StackedStep) -> Tensor:
        return (step.weights - step.state["initial"]).mul_(2 * self.strength)

    def penalty(self, step: StackedStep) -> Tensor:
        return self.strength * (step.weights - step.state["initial"]).square().sum(1)


@dataclass(frozen=True, config=CHECKED)
class ShrinkPerturb(StackedMethod):
    """`plasticity.ShrinkPerturb` for a stack."""

    capturable: ClassVar[bool] = True

    strength: Decay
    deviation: NonNegative

    def after_update(self, step: StackedStep) -> None:
        kept = 1 - self.strength
        step.weights.mul_(kept).add_(step.noise(), alpha=self.deviation * math.sqrt(1 - kept**2))


@dataclass(frozen=True, config=CHECKED)
class UPGD(StackedMethod):
    """`plasticity.UPGD` for a stack."""

    capturable: ClassVar[bool] = True

    strength: Annotated[NonNegative, Field(le=2)]  # beyond about 2.16 the most useful weight would go uphill
    decay: Decay
    noise: NonNegative

    def start(self, weights: Tensor, problem: Problem) -> dict[str, Tensor]:
        return {"utility": torch.zeros_like(weights), "before": weights.clone()}

    def before_update(self, step: StackedStep) -> None:
        step.state["utility"].mul_(self.decay).addcmul_(step.gradient, step.weights, value=self.decay - 1)
        step.state["before"].copy_(step.weights)

    def after_update(self, step: StackedStep) -> None:
        """The step has been taken in full, so the gate's share of it is taken back."""
        utility, weights = step.state["utility"], step.weights
        excess = (utility / utility.amax(1, keepdim=True).clamp_min_(TINY)).sigmoid_().sub_(0.5)
        weights.add_(step.noise(), alpha=self.strength * self.noise)
        weights.addcmul_(weights - step.state["before"], excess, value=-2 * self.strength)
