"""The one-by-one speed: each seed is a `Learner` of its own, so any code works as it is written."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from cfbench.batch import Batch, concatenate
from cfbench.engines.torch.device import BLOCK, TorchStack, reading, working
from cfbench.learner.learner import Learner, is_told
from cfbench.learner.randomness import generators_kept
from cfbench.learner.recipe import Recipe
from cfbench.learner.snapshot import Snapshot
from cfbench.methods.released import make_method
from cfbench.metrics.base import Array
from cfbench.objectives import competing, errors
from cfbench.settings.examples import Error, Examples, Stretch

Reading = Literal["outputs", "predictions", "hidden"]


@contextmanager
def taking_turns(device: str) -> Iterator[None]:
    """The state that users' code runs in."""
    with working(device, torch.enable_grad), generators_kept(device):
        yield


class OneByOne(TorchStack):
    """Seeds take turns. Each is measured between a snapshot and its restoring, so it notices nothing."""

    def __init__(self, recipe: Recipe, seeds: Sequence[int], device: str) -> None:
        self.recipe, self.device = recipe, device
        self.learners: list[Learner] = []
        self.told = any(map(is_told, recipe.methods))
        self.seen: list[dict[Examples, np.ndarray]] = [{} for _ in seeds]  # in this task, if they are told
        for place, seed in enumerate(seeds):
            self.start(place, seed)

    def learn(self, stretch: Stretch) -> tuple[np.ndarray, np.ndarray]:
        for place in np.flatnonzero(stretch.steps) if self.told else ():
            rows = stretch.rows[place, : stretch.steps[place]]
            seen = self.seen[place].setdefault(stretch.examples, np.zeros(len(stretch.examples), bool))
            seen[rows[rows >= 0]] = True
        scores = self.scores(stretch, np.zeros(stretch.rows.shape[:2]), np.zeros_like(stretch.steps))
        return np.nan_to_num(scores).astype(np.int64), np.isnan(scores).any(1)

    def end_task(self, who: np.ndarray) -> None:
        for place in who.tolist() if self.told else ():
            seen, self.seen[place] = self.seen[place], {}
            with self.learner(place, changing=True) as learner:
                learner.end_task(concatenate([self._batch(*each) for each in seen.items()]))

    def finite(self, who: np.ndarray) -> np.ndarray:
        answers = []
        for place in who.tolist():
            with self.learner(place) as learner:
                answers.append(all(each.isfinite().all() for each in learner.parameters.values()))
        return np.array(answers)

    def outputs(self, examples: Examples, who: np.ndarray) -> Array:
        return self.read(examples, who, "outputs")[0]

    def predictions(self, examples: Examples, who: np.ndarray) -> Array:
        return self.read(examples, who, "predictions")[0]

    def hidden(self, examples: Examples, who: np.ndarray) -> list[Array]:
        return self.read(examples, who, "hidden")

    def error_changes(self, probes: Examples, error: Error, who: np.ndarray) -> Array:
        batch, changes = self._batch(probes, slice(None)), []
        for place in who.tolist():
            with self.learner(place) as learner, Snapshot(learner) as snapshot:
                before = probe_errors(learner, batch, error)
                for row in range(len(batch)):
                    snapshot.restore()
                    learner.update(batch[row], last=True)
                    changes.append((probe_errors(learner, batch, error) - before).mean())
        return reading(torch.stack(changes).view(len(who), -1))

    def start(self, place: int, seed: int) -> None:
        """Make the learner at a place."""
        with taking_turns(self.device):
            self.learners.append(Learner(self.recipe, seed, make_method, self.device))

    @contextmanager
    def learner(self, place: int, changing: bool = False) -> Iterator[Learner]:
        """The learner at a place, to be left as it was unless it is `changing`."""
        with taking_turns(self.device):
            yield self.learners[place]

    def scores(self, stretch: Stretch, scores: np.ndarray, done: np.ndarray) -> np.ndarray:
        """Learn the steps that are not done, and fill in their `scored_update`s, up to a first NaN."""
        for place in np.flatnonzero(done < stretch.steps).tolist():
            with self.learner(place, changing=True) as learner:
                for step in range(done[place], stretch.steps[place]):
                    rows = stretch.rows[place, step]
                    scores[place, step] = scored_update(
                        learner, self._batch(stretch.examples, rows[rows >= 0])
                    )
                    if np.isnan(scores[place, step]):
                        break
        return scores

    def read(self, examples: Examples, who: np.ndarray, wanted: Reading) -> list[Array]:
        """A reading, with an array for each layer that it is of."""
        blocks = [
            self._batch(examples, slice(first, first + BLOCK)) for first in range(0, len(examples), BLOCK)
        ]
        seeds = []
        for place in who.tolist():
            with self.learner(place) as learner, Snapshot(learner):
                seeds.append(take(learner, blocks, wanted))
        return [reading(torch.stack(layer)) for layer in zip(*seeds, strict=True)]

    def _batch(self, examples: Examples, rows: np.ndarray | slice) -> Batch:
        return Batch.of(examples, rows, self.recipe.problem, self.device)


def scored_update(learner: Learner, batch: Batch) -> Tensor:
    """Learn a batch. Returns the count of right predictions, or NaN if the seed has diverged."""
    outputs = learner.update(batch)
    zero = (outputs * 0).sum(dtype=torch.float64)  # or NaN, if any is not finite
    if not learner.objective.classifies:
        return zero
    return zero + (competing(outputs, batch).argmax(1) == batch.targets).sum()


@torch.no_grad()
def take(learner: Learner, blocks: Iterable[Batch], wanted: Reading) -> list[Tensor]:
    """One learner's reading. It leaves `eval()` on."""
    learner.evaluate()
    kept = []
    for block in blocks:
        outputs, hidden = learner.forward(block.inputs)
        layers = [competing(outputs, block).argmax(1)] if wanted == "predictions" else [outputs]
        kept.append(hidden if wanted == "hidden" else layers)
    return [torch.cat(layer) for layer in zip(*kept, strict=True)]


@torch.no_grad()
def probe_errors(learner: Learner, probes: Batch, error: Error) -> Tensor:
    """(probes,), in float64 because the changes are small beside the errors. It leaves `eval()` on."""
    learner.evaluate()
    outputs, goals = learner.forward(probes.inputs)[0], learner.objective.goals(probes, learner.predict)
    return errors(error, outputs.double(), goals, probes)
