"""Distillation: stay close to what a frozen copy of the network says."""

from torch.nn import functional

import cfbench


class Distillation(cfbench.Method):
    def __init__(self, strength, period):
        self.strength, self.period = strength, period

    def start(self, learner):
        self.teacher = learner.frozen_copy()

    def loss(self, learner, step):
        return self.strength * functional.mse_loss(step.outputs, self.teacher(step.batch.inputs))

    def after_step(self, learner, step):
        if (learner.count + 1) % self.period == 0:
            self.teacher = learner.frozen_copy()
