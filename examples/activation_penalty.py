"""A penalty on hidden activations, which makes them sparse."""

import cfbench


class ActivationPenalty(cfbench.Method):
    def __init__(self, strength):
        self.strength = strength

    def loss(self, learner, step):
        return self.strength * sum(layer.abs().mean() for layer in step.hidden)
