"""A phase of fixed length, made of passes over tables of examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cfbench.settings.base import Phase
from cfbench.settings.examples import Examples, Stretch

LONGEST_STRETCH = 256  # steps between checks for divergence and Ctrl-C


@dataclass(frozen=True)
class Lesson:
    """One pass over some of a task's examples."""

    examples: Examples
    task: int
    epoch: int = 0

    def batches(self, seeds: Sequence[int], size: int) -> np.ndarray:
        """(seeds, steps, size): each seed's own shuffle, with -1 filling the last batch."""
        count = len(self.examples)
        rows = np.full((len(seeds), count + -count % size), -1)
        for order, seed in zip(rows, seeds, strict=True):
            order[:count] = np.random.RandomState([seed, self.task, self.epoch]).permutation(count)
        return rows.reshape(len(seeds), -1, size)


class LessonPhase(Phase):
    """Seeds keep pace. A lesson is fetched when the last is over, so memory holds one at a time."""

    def __init__(
        self, name: str, seeds: Sequence[int], lessons: Iterator[Lesson], length: int, batch_size: int = 1
    ) -> None:
        super().__init__(len(seeds))
        self.name, self.length = name, length
        self.seeds, self.lessons, self.batch_size = seeds, lessons, batch_size
        self.rows = np.empty((len(seeds), 0, batch_size), np.int64)  # what is left of the lesson
        self.hits = np.zeros(len(seeds), np.int64)
        self.seen = np.zeros(len(seeds), np.int64)
        self._task: int | None = None
        self._upcoming: Lesson | None = None

    @property
    def task_ended(self) -> np.ndarray:
        return self.ended | (self._upcoming is not None and self._upcoming.task != self._task)

    def next_stretch(self, most: np.ndarray) -> Stretch:
        if not self.rows.size:
            self._begin(self._upcoming or next(self.lessons))
        rows = np.ascontiguousarray(self.rows[:, : min(most.max(), LONGEST_STRETCH)])
        return Stretch(self.examples, rows, rows.shape[1] * (most > 0))

    def advance(self, stretch: Stretch, hits: np.ndarray) -> None:
        taken = stretch.rows.shape[1]
        self.rows = self.rows[:, taken:]
        self.clock += taken
        self.ended = self.clock == self.length
        self.steps += stretch.steps
        self.hits += hits.sum(1, dtype=np.int64)
        self.seen += (stretch.rows >= 0).sum((1, 2))
        if not (self.rows.size or self.ended.all()):
            self._upcoming = next(self.lessons)

    def readings(self) -> dict[str, np.ndarray]:
        """Counted since the present task began."""
        return {"hits": self.hits, "seen": self.seen}

    def _begin(self, lesson: Lesson) -> None:
        self.examples, self.rows = lesson.examples, lesson.batches(self.seeds, self.batch_size)
        self._task, self._upcoming = lesson.task, None
        if lesson.epoch == 0:
            self.hits, self.seen = np.zeros_like(self.hits), np.zeros_like(self.seen)
