"""LAMB (You et al. 2020): Adam's step, scaled in each tensor to the size of its weights."""

import math

import torch


class LAMB(torch.optim.Optimizer):
    def __init__(self, params, lr, betas=(0.9, 0.999), eps=1e-6, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
                state["step"] += 1
                state["mean"].lerp_(weight.grad, 1 - beta1)
                state["square"].mul_(beta2).addcmul_(weight.grad, weight.grad, value=1 - beta2)
                scale = state["square"].sqrt() / math.sqrt(1 - beta2 ** state["step"]) + group["eps"]
                step = state["mean"] / (1 - beta1 ** state["step"]) / scale + group["weight_decay"] * weight
                size, length = weight.norm(), step.norm()
                trust = size / length if size > 0 and length > 0 else 1.0
                weight.sub_(step * trust, alpha=group["lr"])
