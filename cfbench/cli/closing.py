"""The end of a command: what became of its jobs, where the results are, and how to see them."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from cfbench import tracking
from cfbench.cli.means import print_means
from cfbench.sweeps.entry import Entry

MOST_ALIKE = 5  # failures with one cause
FILE_WIDTH = 240  # nothing needs wrapping in a file or a pipe


def print_sweep(entries: Sequence[Entry], name: str | None) -> None:
    console = _console()
    print_means(console, entries)
    _print_jobs(console, entries)
    _print_places(console, entries, " " + shlex.quote(f"sweep={name}") if name else "")


def print_study(entries: Sequence[Entry], page: Path) -> None:
    console = _console()
    _print_jobs(console, entries)
    _print_places(console, entries)
    console.print(f"The report is {page}", soft_wrap=True)


def print_interruption(entries: Sequence[Entry]) -> None:
    console = _console(stderr=True)
    if not entries:
        console.print("Stopped before any job began.")
        return
    _print_jobs(console, entries)
    console.print(
        "Stopped. Finished blocks of seeds are saved: run the same command again to resume.", soft_wrap=True
    )
    if any(entry.job.rerun for entry in entries):
        console.print(
            "With rerun=true it starts over. Without, older results stand where it had not reached.",
            soft_wrap=True,
        )


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = FILE_WIDTH
    return console


def _print_jobs(console: Console, entries: Sequence[Entry]) -> None:
    by_cause = defaultdict(list)
    for entry in entries:
        if entry.state == "failed":
            by_cause[entry.cause].append(entry)
    for cause, failed in by_cause.items():
        console.print(f"\nFailed: {cause}", style="red", soft_wrap=True)
        for entry in failed[:MOST_ALIKE]:
            console.print(
                f"  {entry.name}" + (f"\n    log: {entry.log}" if entry.log else ""), soft_wrap=True
            )
        if len(failed) > MOST_ALIKE:
            console.print(f"  and {len(failed) - MOST_ALIKE} more, with their logs beside these")
    counts = Counter(entry.state for entry in entries)
    unfinished = f", {counts['waiting']} not finished" if counts["waiting"] else ""
    console.print(
        f"\nJobs: {counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed{unfinished}."
    )


def _print_places(console: Console, entries: Sequence[Entry], only: str = "") -> None:
    results = [entry.result for entry in entries if entry.result]
    for folder in dict.fromkeys(result.results_dir for result in results):
        where = "" if folder == Path("results").absolute() else " " + shlex.quote(f"results_dir={folder}")
        lines = [f"The results are in {folder}"]
        if not all(tracking.is_logged(result) for result in results if result.results_dir == folder):
            lines.append(f"  log those that are pending:  python -m cfbench sync{where}")
        lines.append(f"  browse them:                 python -m cfbench ui{where}")
        lines.append(f"  make tables and figures:     python -m cfbench report{only}{where}")
        console.print("\n".join(lines), soft_wrap=True)
