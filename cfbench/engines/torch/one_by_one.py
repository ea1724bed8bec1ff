"""The one-by-one speed: each seed is a `Learner` of its own, so any code works as it is written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from cfbench.batch import Batch, concatenate
from cfbench.engines.torch.device import BLOCK, TorchStack, reading, working
from cfbench.learner.learner import Learner, Method
from cfbench.learner.randomness import generators_kept
from cfbench.learner.recipe import Recipe
from cfbench.learner.snapshot import Snapshot
from cfbench.methods.released import make_method
from cfbench.metrics.base import Array
from cfbench.objectives import competing, errors
from cfbench.settings.examples import Error, Examples, Stretch


class OneByOne(TorchStack):
    """Seeds take turns. Each is measured between a snapshot and its restoring, so it notices nothing."""

    def __init__(self, recipe: Recipe, seeds: Sequence[int], device: str) -> None:
        self.recipe, self.device = recipe, device
        with self.working():
            self.learners = [Learner(recipe, seed, make_method, device) for seed in seeds]
        self.told = any(type(each).end_task is not Method.end_task for each in self.learners[0].methods)
        self.seen: list[dict[Examples, np.ndarray]] = [{} for _ in seeds]  # in this task, if they are told

    @contextmanager
    def working(self) -> Iterator[None]:
        """The state that users' code runs in."""
        with working(self.device, torch.enable_grad), generators_kept(self.device):
            yield

    def learn(self, stretch: Stretch) -> tuple[np.ndarray, np.ndarray]:
        hits, diverged = np.zeros(stretch.rows.shape[:2], np.int64), np.zeros(len(self.learners), bool)
        self.note(stretch)
        with self.working():
            for place, learner in enumerate(self.learners):
                for step, rows in enumerate(stretch.rows[place, : stretch.steps[place]]):
                    batch = self.batch(stretch.examples, rows[rows >= 0])
                    outputs = learner.update(batch)
                    if not outputs.isfinite().all():
                        diverged[place] = True
                        break
                    if self.recipe.objective.classifies:
                        hits[place, step] = (competing(outputs, batch).argmax(1) == batch.targets).sum()
        return hits, diverged

    def note(self, stretch: Stretch) -> None:
        """Keep count of the examples that make up each seed's task."""
        for seen, rows, steps in (
            zip(self.seen, stretch.rows, stretch.steps, strict=True) if self.told else ()
        ):
            if steps:
                mask = seen.setdefault(stretch.examples, np.zeros(len(stretch.examples), bool))
                mask[rows[:steps][rows[:steps] >= 0]] = True

    def end_task(self, who: np.ndarray) -> None:
        with self.working():
            for place in who if self.told else ():
                seen, self.seen[place] = self.seen[place], {}
                self.learners[place].end_task(concatenate([self.batch(*each) for each in seen.items()]))

    def finite(self, who: np.ndarray) -> np.ndarray:
        weights = (self.learners[place].parameters.values() for place in who)
        return np.array([all(each.isfinite().all() for each in own) for own in weights])

    def outputs(self, examples: Examples, who: np.ndarray) -> Array:
        return self._read(examples, who, lambda batch, outputs, hidden: [outputs])[0]

    def predictions(self, examples: Examples, who: np.ndarray) -> Array:
        return self._read(examples, who, lambda batch, outputs, _: [competing(outputs, batch).argmax(1)])[0]

    def hidden(self, examples: Examples, who: np.ndarray) -> list[Array]:
        return self._read(examples, who, lambda batch, outputs, hidden: hidden)

    def error_changes(self, probes: Examples, error: Error, who: np.ndarray) -> Array:
        batch = self.batch(probes, slice(None))
        with self.working():
            return reading(torch.stack([error_changes(self.learners[place], batch, error) for place in who]))

    def batch(self, examples: Examples, rows: np.ndarray | slice) -> Batch:
        """Some of a table's examples, on the device."""
        return Batch.of(examples, rows, self.recipe.problem, self.device)

    def _read(
        self, examples: Examples, who: np.ndarray, keep: Callable[[Batch, Tensor, list[Tensor]], list[Tensor]]
    ) -> list[Array]:
        """What `keep` takes from each seed's pass over the examples, a block at a time."""
        blocks = [
            self.batch(examples, slice(first, first + BLOCK)) for first in range(0, len(examples), BLOCK)
        ]
        seeds = []
        for learner in (self.learners[place] for place in who):
            with self.working(), Snapshot(learner), torch.no_grad():
                learner.evaluate()
                kept = [keep(block, *learner.forward(block.inputs)) for block in blocks]
                seeds.append([torch.cat(layer) for layer in zip(*kept, strict=True)])
        return [reading(torch.stack(layer)) for layer in zip(*seeds, strict=True)]


def error_changes(learner: Learner, probes: Batch, error: Error) -> Tensor:
    """(probes,): the mean change in the error on all probes after the whole learner has updated on each."""
    snapshot, changes = Snapshot(learner), []
    before = probe_errors(learner, probes, error)
    for row in range(len(probes)):
        snapshot.restore()
        learner.update(probes[row], last=True)
        changes.append((probe_errors(learner, probes, error) - before).mean())
    snapshot.restore()
    return torch.stack(changes)


@torch.no_grad()
def probe_errors(learner: Learner, probes: Batch, error: Error) -> Tensor:
    """(probes,), in float64 because the changes are small beside the errors. It leaves `eval()` on."""
    learner.evaluate()
    outputs, goals = learner.forward(probes.inputs)[0], learner.objective.goals(probes, learner.predict)
    return errors(error, outputs.double(), goals, probes)
