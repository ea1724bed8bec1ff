"""A job: one configuration with all its seeds."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cfbench.engines.base import Engine
from cfbench.results.key import Identity, identify
from cfbench.run.experiment import Experiment


@dataclass(frozen=True)
class Job:
    """What to run, for which seeds, and where to keep it."""

    experiment: Experiment
    engine: Engine
    seeds: range
    results_dir: Path
    rerun: bool
    config: dict[str, Any]  # resolved, as JSON can hold it, and without credentials
    choices: dict[str, str]  # the option taken from each config group, such as optimizer: adam

    @cached_property
    def identity(self) -> Identity:
        """Its key and the code behind that, as they were when first asked for."""
        return identify(self.experiment, self.engine)

    @property
    def key(self) -> str:
        """A hash of all that affects a seed's result."""
        return self.identity.key

    @property
    def id(self) -> str:
        """The name of its record."""
        return f"{self.key}-{self.seeds.start}-{len(self.seeds)}"
