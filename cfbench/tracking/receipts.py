"""Receipts: small files that say how a job is to be shown in MLflow, and where it already is."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from pydantic import TypeAdapter

from cfbench.atomic import atomic_write


class Labels(NamedTuple):
    """How a job's run is to be found in MLflow."""

    name: str  # the run's
    sweep: str | None = None  # the tag that groups it with others


def default_name(choices: Mapping[str, str], config: Mapping[str, Any]) -> str:
    """The name of a run that is no part of a sweep, and was given none.

    >>> default_name({"setting": "mnist", "optimizer": "sgd", "method": "none"}, {"optimizer": {"lr": 2**-9}})
    'mnist sgd lr=0.00195'
    """
    words = [choices.get(group, "none") for group in ("setting", "optimizer", "method")]
    lr = config.get("optimizer", {}).get("lr")
    return " ".join(word for word in words if word != "none") + (f" lr={lr:.3g}" if lr else "")


@dataclass
class Receipt:
    """What a results_dir remembers of one job's or report's dealings with MLflow."""

    name: str | None = None
    sweep: str | None = None  # the one that its run is tagged with
    sweeps: list[str] = field(default_factory=list)  # all that it has been a part of
    # Each `created` that this results_dir has sent. They tell its runs from other people's of the same job.
    versions: list[str] = field(default_factory=list)
    logged: dict[str, str] = field(default_factory=dict)  # the version that each destination holds
    folder: str | None = None  # a report's, from results_dir


_RECEIPT = TypeAdapter(Receipt)


def read_receipt(results_dir: Path, subject: str) -> Receipt:
    """An empty one if it is absent or damaged, which costs only a question to the destination."""
    try:
        return _RECEIPT.validate_json(_path(results_dir, subject).read_bytes())
    except (FileNotFoundError, ValueError):
        return Receipt()


@contextmanager
def editing_receipt(results_dir: Path, subject: str) -> Iterator[Receipt]:
    """Keep other processes off a job or report, and save what changes in its receipt."""
    path = _path(results_dir, subject)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        receipt = read_receipt(results_dir, subject)
        before = dataclasses.asdict(receipt)
        yield receipt
        if (after := dataclasses.asdict(receipt)) != before:
            with atomic_write(path) as file:
                file.write(json.dumps(after, indent=1).encode())


def join_sweep(results_dir: Path, subject: str, sweep: str) -> None:
    """Note that a job is a part of a sweep, by which `report` can then choose it."""
    if sweep not in read_receipt(results_dir, subject).sweeps:  # resuming then needs no lock
        with editing_receipt(results_dir, subject) as receipt:
            receipt.sweeps = sorted({*receipt.sweeps, sweep})


def report_subjects(results_dir: Path) -> list[str]:
    """The subjects of all the reports that have a receipt. A file manager's copy of one is no report."""
    return sorted(path.stem for path in (results_dir / "tracking").glob(f"report-{'?' * 20}.json"))


def _path(results_dir: Path, subject: str) -> Path:
    return results_dir / "tracking" / f"{subject}.json"
