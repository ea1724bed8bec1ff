"""A method that pulls the weights towards their own running average."""

import torch

import cfbench


class SlowWeights(cfbench.Method):
    def __init__(self, strength, decay):
        self.strength, self.decay = strength, decay

    def start(self, learner):
        self.average = {name: weight.detach().clone() for name, weight in learner.parameters.items()}

    @torch.no_grad()
    def after_step(self, learner, step):
        for name, weight in learner.parameters.items():
            self.average[name].lerp_(weight, 1 - self.decay)
            weight.lerp_(self.average[name], self.strength)
