"""Methods that learn old examples again."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from cfbench.batch import Batch
from cfbench.errors import ConfigError
from cfbench.learner.learner import Learner, Method, Step
from cfbench.objectives import usual_objective
from cfbench.schema import CHECKED, Count, Decay
from cfbench.settings.examples import Problem

MOST_NUMBERS = 2**26  # in one seed's memory: 256 MB


@dataclass(config=CHECKED)
class Replay(Method):
    """Learn each batch together with `samples` examples from a memory of `capacity`:

        L = (1 - strength) L(new) + strength L(replayed)

    The memory is a uniform sample of the stream so far.

    Chaudhry et al. 2019, "On Tiny Episodic Memories in Continual Learning". They weigh all examples alike,
    which is a strength of 0.5 with as many samples as new examples. We sample with replacement, and
    replay a transition with its TD target worked out afresh.
    """

    strength: Decay
    capacity: Count
    samples: Annotated[Count, Field(le=4096)]

    def start(self, learner: Learner) -> None:
        check_capacity(self.capacity, learner.problem)
        self.memory = learner.memory(self.capacity)

    def extend_batch(self, learner: Learner, batch: Batch) -> Batch:
        if not self.strength:
            return batch
        if self.memory:
            return batch.join(self.memory.sample(self.samples), share=self.strength)
        learner.uniform(self.samples)  # every update takes the same draws
        return replace(batch, shares=batch.shares * (1 - self.strength))

    def after_step(self, learner: Learner, step: Step) -> None:
        self.memory.add(step.new)


def check_capacity(capacity: int, problem: Problem) -> None:
    """Refuse a memory that would be too large."""
    classes = problem.inputs + problem.outputs * (1 + problem.multi_head) + 1
    numbers = classes if usual_objective(problem).classifies else 2 * problem.inputs + 3  # in an example
    if capacity > (most := MOST_NUMBERS // numbers):
        raise ConfigError(f"method.capacity: a seed's memory may take 256 MB. Keep it to {most} or less.")
