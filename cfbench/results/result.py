"""A stored job, as far as its files go."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cfbench.results.averages import mean_summaries, seed_counts
from cfbench.results.blocks import block_seeds, find_blocks, read_block
from cfbench.results.migration import with_series
from cfbench.run.outcome import Outcome, concatenate

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Result:
    """A job's record, and its seeds' outcome, which is read from the blocks when first asked for."""

    results_dir: Path
    key: str
    seed: int
    num_seeds: int
    choices: dict[str, str]
    config: dict[str, Any]
    engine: str
    device: str
    provenance: dict[str, str]
    created: str  # ISO 8601, UTC; a rerun renews it

    @property
    def id(self) -> str:
        return f"{self.key}-{self.seed}-{self.num_seeds}"

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)

    @property
    def block_folder(self) -> Path:
        return self.results_dir / "seeds" / self.key

    @property
    def params(self) -> dict[str, Any]:
        """The config under dotted keys, with each group's choice and the engine and device that ran."""
        return dict(_flatten(self.config)) | self.choices | {"engine": self.engine, "device": self.device}

    @property
    def missing_seeds(self) -> list[int]:
        return [seed for seed in self.seeds if seed not in self._stored]

    @property
    def complete(self) -> bool:
        return len(self._stored) == self.num_seeds

    @property
    def cpu_seconds(self) -> float:
        return sum(seconds for _, seconds in self._stored.values())

    @cached_property
    def outcome(self) -> Outcome:
        """The seeds that are stored, in order."""
        paths = sorted({path for path, _ in self._stored.values()})
        if not paths:
            return Outcome(np.empty(0, np.int64), np.empty(0, str), {}, {})
        parts = []
        for path in paths:
            block = read_block(path)
            wanted = [seed in self._stored and self._stored[seed][0] == path for seed in block.seeds.tolist()]
            parts.append(block.take(np.array(wanted)))
        joined = with_series(concatenate(parts), self.config)
        return joined.take(np.argsort(joined.seeds))

    def with_block(self, path: Path) -> "Result":
        """This result once a block has been added, without checking the others again."""
        grown = replace(self)
        vars(grown)["_stored"] = self._stored | self._seeds_in(path)
        return grown

    def summary(self) -> "pd.DataFrame":
        """By metric: the `mean` and `sem` over the good seeds, and how many seeds ended each way."""
        import pandas as pd

        estimates = mean_summaries(self.outcome)
        table = pd.DataFrame(list(estimates.values()), pd.Index(estimates, name="metric"), ["mean", "sem"])
        return table.assign(**seed_counts(self.outcome))

    def to_frame(self, curves: bool = False) -> "pd.DataFrame":
        """A tidy table with a row for each seed and summary or, with `curves`, each point of each curve."""
        from cfbench.results.frames import tidy

        return tidy([self], curves)

    def __repr__(self) -> str:
        """Plain text, which a notebook shows as it is."""
        options = " ".join(f"{group}={option}" for group, option in self.choices.items())
        counts = {name.removeprefix("seeds_"): count for name, count in seed_counts(self.outcome).items()}
        counts["not yet run"] = len(self.missing_seeds)
        seeds = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
        estimates = mean_summaries(self.outcome)
        width = max(map(len, estimates), default=0)
        lines = [
            f"  {name:{width}}  {mean:.5g}" + ("" if np.isnan(sem) else f" ± {sem:.2g}")
            for name, (mean, sem) in estimates.items()
        ]
        return "\n".join([f"Result of {options}", f"Seeds {self.seed} to {self.seeds[-1]}: {seeds}", *lines])

    @cached_property
    def _stored(self) -> dict[int, tuple[Path, float]]:
        """Each seed's block and processor time. Where blocks overlap, the newest counts."""
        blocks = find_blocks(self.block_folder, self.seeds)
        return {seed: place for path in blocks for seed, place in self._seeds_in(path).items()}

    def _seeds_in(self, path: Path) -> dict[int, tuple[Path, float]]:
        if (seeds := block_seeds(path)) is None:
            log.warning("%s is damaged, so its seeds count as not yet run.", path)
        return {seed: (path, seconds) for seed, seconds in (seeds or {}).items() if seed in self.seeds}


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
