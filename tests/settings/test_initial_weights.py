"""Our draws of initial weights against PyTorch's own generator."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cfbench.models import MLP
from cfbench.models.mlp import Generator

DRAWS = st.tuples(st.sampled_from(["uniform", "normal", "skip"]), st.integers(1, 70) | st.just(1000))
WEIGHTS = {
    "normal": lambda weight: nn.init.normal_(weight, std=0.1),
    "xavier": nn.init.xavier_uniform_,
    "he": nn.init.kaiming_uniform_,
    "he_narrow": lambda weight: nn.init.kaiming_uniform_(weight, a=2**0.5),
}


@given(st.integers(0, 2**32 - 1), st.lists(DRAWS, min_size=1, max_size=8))
def test_any_series_of_draws_is_pytorchs(seed, draws):
    ours, theirs = Generator(seed), torch.Generator().manual_seed(seed)
    for kind, count in draws:
        if kind == "normal":
            expected = torch.empty(count).normal_(0, 0.1, generator=theirs)
            np.testing.assert_allclose(ours.normal(count, 0.1), expected, atol=1e-6)
            continue
        expected = torch.empty(count).uniform_(-0.3, 0.3, generator=theirs)
        if kind == "skip":
            ours.skip(count)
        else:
            np.testing.assert_allclose(ours.uniform(count, -0.3, 0.3), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("init", "seeding", "widths"),
    [
        ("normal", "after_building", [784, 100, 4]),
        ("xavier", "mirrored", [2, 50, 1]),
        ("he", "mirrored", [6, 32, 256, 1]),
        ("he_narrow", "mirrored", [6, 32, 256, 1]),
        ("pytorch", "seed", [1024, 40, 40, 10]),
    ],
)
def test_a_network_starts_as_pytorch_would_start_it(init, seeding, widths):
    torch.manual_seed(50)
    layers = [nn.Linear(*shape) for shape in itertools.pairwise(widths)]
    if seeding == "mirrored":
        torch.manual_seed(65535 - 50)
    for layer in layers if init != "pytorch" else []:
        WEIGHTS[init](layer.weight)
        nn.init.normal_(layer.bias, std=0.1)
    ours = MLP(widths[1:-1], init, seeding).initial_layers(50, widths[0], widths[-1])
    for (weight, bias), layer in zip(ours, layers, strict=True):
        np.testing.assert_allclose(weight, layer.weight.detach(), atol=1e-6)
        np.testing.assert_allclose(bias, layer.bias.detach(), atol=1e-6)
