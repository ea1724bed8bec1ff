"""The data that settings hand to engines."""

import hashlib
from dataclasses import dataclass
from typing import Literal

import numpy as np

Error = Literal["squared", "cross_entropy", "zero_one"]


@dataclass(frozen=True)
class Problem:
    """What an engine must know of a setting to build a learner for it."""

    input_shape: tuple[int, ...]
    outputs: int
    objective: Literal["classification", "value"]  # the kind of target, which gives the default objective
    batch_size: int = 1
    multi_head: bool = False  # examples come with `allowed`
    target_period: int = 0  # updates between copies to a target network; 0 for none

    @property
    def inputs(self) -> int:
        """The length of a flattened input."""
        return int(np.prod(self.input_shape))


@dataclass(frozen=True, eq=False)
class Examples:
    """A table of examples. It is never changed, so engines may keep their own copy by its identity.

    A value is regressed on `targets + discounts * value(next_inputs)` where `next_inputs` is
    given, which is TD(0) with rewards as `targets`, and on `targets` alone otherwise.
    """

    inputs: np.ndarray  # (rows, inputs) float32, flattened
    targets: np.ndarray  # (rows,) int64 outputs that are right, or float32
    next_inputs: np.ndarray | None = None  # (rows, inputs) float32
    discounts: np.ndarray | None = None  # (rows,) float32, 0 on an episode's last step
    allowed: np.ndarray | None = None  # (rows, outputs) bool: the outputs that compete
    tasks: np.ndarray | None = None  # (rows,) int64, from 0; test data only

    def __len__(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True)
class Stretch:
    """The next few updates of every seed in a stack."""

    examples: Examples
    rows: np.ndarray  # (seeds, most steps, batch) int64; -1 fills a short batch
    steps: np.ndarray  # (seeds,) int64: each seed takes its first `steps` batches, and the rest are junk


def digest(*arrays: np.ndarray | None) -> str:
    """A hash of the arrays' contents."""
    hasher = hashlib.sha256()
    for array in arrays:
        if array is not None:
            hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()
