"""Methods that perturb the weights, so that a network stays able to learn."""

import math
from typing import Annotated

import torch
from pydantic import Field
from pydantic.dataclasses import dataclass

from cfbench.learner.learner import Learner, Method, Step
from cfbench.methods.regularisers import TINY
from cfbench.schema import CHECKED, Decay, NonNegative


@dataclass(config=CHECKED)
class ShrinkPerturb(Method):
    """After each update, shrink all weights and add noise ε ~ N(0, 1):

        w = (1 - strength) w + deviation √(1 - (1 - strength)²) ε

    Ash and Adams 2020, "On Warm-Starting Neural Network Training". They do it when new data arrive, with
    the shrinking and the noise set apart. We do it at every update, and tie the two so that a weight
    which learns nothing settles at N(0, deviation²) whatever the strength.
    """

    strength: Decay
    deviation: NonNegative

    @torch.no_grad()
    def after_step(self, learner: Learner, step: Step) -> None:
        kept, noise = 1 - self.strength, learner.noise()
        for name, weight in learner.parameters.items():
            weight.mul_(kept).add_(noise[name], alpha=self.deviation * math.sqrt(1 - kept**2))


@dataclass(config=CHECKED)
class UPGD(Method):
    """Move useful weights less and useless ones more. With the optimizer's step Δ and ε ~ N(0, 1):

        U = decay U + (1 - decay) (-g w)       how much the loss would rise without the weight
        gate = 1 - strength (2 sigmoid(U / max U) - 1)
        w = w + gate (Δ + strength noise ε)

    Elsayed and Mahmood 2024, "Addressing Loss of Plasticity and Catastrophic Forgetting in Continual
    Learning", with first-order utility and global scaling. They gate SGD by 1 - sigmoid(U / max U). We gate
    any optimizer, and a strength of 1 gives twice their gate, so that a weight of no utility keeps the
    optimizer's step size. The noise is in units of weights, and weight decay is left to the optimizer.
    """

    strength: Annotated[NonNegative, Field(le=2)]  # beyond about 2.16 the most useful weight would go uphill
    decay: Decay
    noise: NonNegative

    def start(self, learner: Learner) -> None:
        self.utility = {name: torch.zeros_like(weight) for name, weight in learner.parameters.items()}
        self.before = {name: weight.detach().clone() for name, weight in learner.parameters.items()}

    @torch.no_grad()
    def before_step(self, learner: Learner, step: Step) -> None:
        for name, gradient in learner.gradient(step.loss).items():
            self.before[name].copy_(learner.parameters[name])
            self.utility[name].mul_(self.decay).addcmul_(gradient, self.before[name], value=self.decay - 1)

    @torch.no_grad()
    def after_step(self, learner: Learner, step: Step) -> None:
        """The step has been taken in full, so the gate's share of it is taken back."""
        greatest = torch.stack([each.max() for each in self.utility.values()]).max().clamp_min(TINY)
        noise = learner.noise()
        for name, weight in learner.parameters.items():
            excess = (self.utility[name] / greatest).sigmoid() - 0.5
            weight.add_(noise[name], alpha=self.strength * self.noise)
            weight.addcmul_(weight - self.before[name], excess, value=-2 * self.strength)
