"""Blocks: `.npz` files that each hold the outcome of some seeds."""

import io
import json
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from cfbench.atomic import atomic_write
from cfbench.errors import ConfigError
from cfbench.run.outcome import Curve, Outcome, Series

FORMAT = 1
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)


def check_format(version: int, path: Path) -> None:
    """Refuse a file from a later cfbench."""
    if version > FORMAT:
        raise ConfigError(
            f"results_dir: {path} has format {version}, and this cfbench reads up to {FORMAT}. Upgrade it."
        )


def outcome_arrays(outcome: Outcome) -> dict:
    """The arrays of a block, by name."""
    arrays: dict = {"format": FORMAT, "seeds": outcome.seeds, "status": outcome.status}
    arrays["series"] = np.bytes_(json.dumps([vars(series) for series in outcome.series.values()]))
    arrays |= {f"summary/{name}": values for name, values in outcome.summaries.items()}
    for name, curve in outcome.curves.items():
        arrays |= {f"steps/{name}": curve.steps, f"curve/{name}": curve.values}
    return arrays


def write_block(folder: Path, outcome: Outcome, cpu_seconds: float) -> Path:
    """Save an outcome under the name of its first and last seed."""
    seconds = np.full(len(outcome.seeds), cpu_seconds / len(outcome.seeds))
    path = folder / f"{outcome.seeds[0]}-{outcome.seeds[-1]}.npz"
    with atomic_write(path) as file:
        np.savez_compressed(file, cpu_seconds=seconds, **outcome_arrays(outcome))
    return path


def find_blocks(folder: Path, seeds: range) -> list[Path]:
    """Those whose names say that they may hold any of the seeds, oldest first."""
    spans = {path: re.fullmatch(r"(\d+)-(\d+)", path.stem) for path in folder.glob("*.npz")}
    near = [
        path
        for path, span in spans.items()
        if span and int(span[1]) < seeds.stop and int(span[2]) >= seeds.start
    ]
    return sorted(near, key=lambda path: path.stat().st_mtime)


def read_block(path: Path) -> Outcome:
    """The outcome in a block. One from before blocks held `series` has none."""
    with np.load(path) as file:
        named = [name.partition("/") for name in file.files]
        curves = [name for kind, _, name in named if kind == "curve"]
        described = json.loads(file["series"].item()) if "series" in file else []
        return Outcome(
            file["seeds"],
            file["status"],
            {name: Curve(file[f"steps/{name}"], file[f"curve/{name}"]) for name in curves},
            {name: file[f"summary/{name}"] for kind, _, name in named if kind == "summary"},
            {series.name: series for series in (Series(**fields) for fields in described)},
        )


def block_seeds(path: Path) -> dict[int, float] | None:
    """The seeds in a block with the processor time of each, or None if a checksum shows damage."""
    contents = path.read_bytes()  # first, so that a disk's error is not taken for damage
    entries = int.from_bytes(contents[-12:-10], "little")  # zipfile does not notice if it finds fewer
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(contents)) as file:
            if file.zip is None or len(file.files) != entries or file.zip.testzip() is not None:
                return None
            check_format(int(file["format"]), path)
            curves = {name.removeprefix("curve/") for name in file.files if name.startswith("curve/")}
            if not {"status", *(f"steps/{name}" for name in curves)} <= set(file.files):
                return None
            return dict(zip(file["seeds"].tolist(), file["cpu_seconds"].tolist(), strict=True))
    except ConfigError:
        raise
    except DAMAGE:
        return None
