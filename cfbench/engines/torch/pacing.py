"""Two ways to take a stack through a stretch in which seeds have different numbers of steps.

Rows are sorted so that those with more steps come first, and those still going are always a prefix.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cfbench.engines.torch.update import Parts, State, Update

Capture = Callable[[Callable[[], Tensor]], Callable[[], Tensor]]


class Pacing(ABC):
    """A way to update the rows that still have steps to take."""

    @abstractmethod
    def widths(self, going: np.ndarray) -> np.ndarray:
        """How many rows need a batch at each step, given how many are going."""

    @abstractmethod
    def step(self, going: int, data: Tensor, uniform: Tensor) -> Tensor:
        """Update the first `going` rows, and return outputs for all that have a batch."""

    def end_stretch(self) -> None:  # noqa: B027
        """Leave every row as it was after its own last step."""


class Shrinking(Pacing):
    """Work only on the rows that are going."""

    def __init__(self, parts: Parts) -> None:
        self.parts = parts
        self.gradient = torch.zeros_like(parts.state["network"]["weights"])
        self.updates: dict[int, Update] = {}

    def widths(self, going: np.ndarray) -> np.ndarray:
        return going

    def step(self, going: int, data: Tensor, uniform: Tensor) -> Tensor:
        if going not in self.updates:
            rows = view_rows(self.parts.state, slice(going))
            self.updates[going] = Update(self.parts, rows, self.gradient[:going])
        return self.updates[going](data, uniform)


class Lockstep(Pacing):
    """Replay one recording of an update of all rows, which on a GPU is one launch.

    A row that has had its steps is set aside, learns junk with the others, and is put back at the end.
    """

    def __init__(self, parts: Parts, capture: Capture) -> None:
        self.state, self.capture = parts.state, capture
        self.update = Update(parts, self.state)
        self.rows = self.going = len(self.update.weights)
        self.aside = copy_rows(self.state, torch.arange(self.rows, device=self.update.weights.device))
        self.recordings: dict[torch.Size, tuple[list[Tensor], Callable[[], Tensor]]] = {}

    def widths(self, going: np.ndarray) -> np.ndarray:
        return np.full_like(going, self.rows)

    def step(self, going: int, data: Tensor, uniform: Tensor) -> Tensor:
        if data.shape not in self.recordings:
            self._record(data.clone(), uniform.clone())
        if going < self.going:
            done = slice(going, self.going)
            assign(view_rows(self.aside, done), view_rows(self.state, done))
            self.going = going
        (own_data, own_uniform), replay = self.recordings[data.shape]
        own_data.copy_(data)
        own_uniform.copy_(uniform)
        return replay().clone()

    def end_stretch(self) -> None:
        if self.going < self.rows:
            done = slice(self.going, None)
            assign(view_rows(self.state, done), view_rows(self.aside, done))
        self.going = self.rows

    def _record(self, data: Tensor, uniform: Tensor) -> None:
        """This comes at the start of a stretch. Capturing runs the update, which has to be undone."""
        assign(self.aside, self.state)
        self.recordings[data.shape] = [data, uniform], self.capture(partial(self.update, data, uniform))
        assign(self.state, self.aside)


def cuda_graph(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """A first call on a side stream lets libraries set themselves up, which they cannot do in a capture."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def view_rows(state: State, rows: slice) -> State:
    """Some rows, which share their memory with the whole."""
    return {key: {name: tensor[rows] for name, tensor in group.items()} for key, group in state.items()}


def copy_rows(state: State, rows: Tensor) -> State:
    """Copies of some rows, which may repeat."""
    return {
        key: {name: tensor.index_select(0, rows) for name, tensor in group.items()}
        for key, group in state.items()
    }


def assign(state: State, values: State) -> None:
    """Overwrite a state in place."""
    torch._foreach_copy_(_tensors(state), _tensors(values))


def row_bytes(state: State) -> int:
    """The size of one seed's state."""
    return sum(tensor[0].nbytes for tensor in _tensors(state))


def _tensors(state: State) -> list[Tensor]:
    return [tensor for group in state.values() for tensor in group.values()]
