"""Lion (Chen et al. 2023), which steps by the sign of its momentum."""

import torch


class Lion(torch.optim.Optimizer):
    def __init__(self, params, lr, betas=(0.9, 0.99), weight_decay=0.0):
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                direction = state["momentum"] * beta1 + weight.grad * (1 - beta1)
                weight.add_(direction.sign(), alpha=-group["lr"])
                state["momentum"].lerp_(weight.grad, 1 - beta2)
