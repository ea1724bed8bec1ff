"""Methods that add a penalty on the weights to the loss."""

import torch
from pydantic.dataclasses import dataclass
from torch import Tensor

from cfbench.errors import ConfigError
from cfbench.learner.learner import Learner, Method, Step
from cfbench.schema import CHECKED, Count, Decay, NonNegative
from cfbench.target import Target

TINY = torch.finfo(torch.float32).tiny


@dataclass(config=CHECKED)
class EWC(Method):
    """Hold each weight near an anchor, as firmly as it has mattered:

        L + (strength / 2) Σ importance (w - anchor)²
        F = decay F + (1 - decay) g²             after each update, where g is the gradient of L
        anchor = w;  importance = F / max F      after every `period` updates

    Kirkpatrick et al. 2017, "Overcoming catastrophic forgetting in neural networks", with the one anchor
    of Schwarz et al. 2018, "Progress & Compress", and the running Fisher of Chaudhry et al. 2018,
    "Riemannian Walk for Incremental Learning". They consolidate when a task ends, and we on a clock.
    F is the empirical Fisher of whole batches. It is scaled to a greatest entry of 1, so that a strength
    means the same for any size of loss.
    """

    strength: NonNegative
    decay: Decay
    period: Count

    def start(self, learner: Learner) -> None:
        check_stiffness(self.strength, learner.recipe.optimizer)
        self.fisher, self.importance, self.anchor = (
            {name: torch.zeros_like(weight) for name, weight in learner.parameters.items()} for _ in range(3)
        )

    def loss(self, learner: Learner, step: Step) -> Tensor:
        terms = [
            (self.importance[name] * (weight - self.anchor[name]).square()).sum()
            for name, weight in learner.parameters.items()
        ]
        return self.strength / 2 * torch.stack(terms).sum()

    def before_step(self, learner: Learner, step: Step) -> None:
        for name, gradient in learner.gradient(step.loss).items():
            self.fisher[name].lerp_(gradient.square(), 1 - self.decay)

    @torch.no_grad()
    def after_step(self, learner: Learner, step: Step) -> None:
        if (learner.count + 1) % self.period == 0:
            greatest = torch.stack([each.max() for each in self.fisher.values()]).max().clamp_min(TINY)
            for name, weight in learner.parameters.items():
                self.anchor[name].copy_(weight)
                self.importance[name].copy_(self.fisher[name] / greatest)


@dataclass(config=CHECKED)
class L2Init(Method):
    """Let weights that the loss does not need drift back to where they started:

        L + strength |w - w₀|²

    Kumar, Marklund and Van Roy 2023, "Maintaining Plasticity in Continual Learning via Regenerative
    Regularization". Their penalty has a ½, so `strength` is half their weight, and skips layer norms.
    """

    strength: NonNegative

    def start(self, learner: Learner) -> None:
        self.initial = {name: weight.detach().clone() for name, weight in learner.parameters.items()}

    def loss(self, learner: Learner, step: Step) -> Tensor:
        terms = [(weight - self.initial[name]).square().sum() for name, weight in learner.parameters.items()]
        return self.strength * torch.stack(terms).sum()


def check_stiffness(strength: float, optimizer: Target) -> None:
    """Refuse a pull that plain SGD is sure to diverge under."""
    plain = optimizer.name == "torch.optim.SGD" and not optimizer.arguments.get("momentum")
    if plain and (lr := optimizer.arguments.get("lr", 0)) * strength > 2:
        raise ConfigError(
            f"method.strength: under SGD at lr={lr:g}, a strength above {2 / lr:g} overshoots the "
            "anchor by more at every step. Lower it or optimizer.lr."
        )
