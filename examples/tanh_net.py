"""A network for Mountain Car with another activation than ReLU."""

from torch import nn


def tanh_net(width):
    return nn.Sequential(nn.Linear(2, width), nn.Tanh(), nn.Linear(width, 1))
