"""Keeping exactly one run for each job and report, however often logging is tried, killed or raced."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cfbench.results.compute import is_running
from cfbench.results.result import Result
from cfbench.results.store import find_result
from cfbench.tracking.content import (
    JOBS,
    REPORTS,
    Content,
    Labels,
    default_name,
    milliseconds,
    report_content,
    result_content,
    runs_page,
)
from cfbench.tracking.destination import (
    Destination,
    Receipt,
    RefusedError,
    TrackingError,
    destination,
    editing_receipt,
    read_receipt,
    report_subjects,
)

if TYPE_CHECKING:
    from cfbench.tracking.client import Connection, LoggedRun

log = logging.getLogger(__name__)

PREVIEWS = 20  # of a job, at most

_given_up: set[str] = set()  # the destinations that have failed this process
_refused: set[tuple[str, str, str, bool]] = set()  # a sweep would offer each such result three times
_previewed: set[tuple[str, str, int]] = set()


class Backlog(NamedTuple):
    """What a destination lacks of a results_dir."""

    results: list[Result]  # to upload
    reports: list[str]  # likewise, by subject
    unfinished: list[Result]
    stopped: list[Result]  # those of them that no process is computing, with a preview that says RUNNING
    logged: list[Result]


def is_logged(result: Result) -> bool:
    """Whether the present destination has this result's finished run. Only files are read."""
    logged = read_receipt(result.results_dir, result.id).logged
    return logged.get(destination(result.results_dir).identity or "") == result.created


def defer(result: Result, labels: Labels) -> None:
    """Leave the labels for whichever process logs the result. Only files are written."""
    _note(result.results_dir, result.id, result.created, labels)


def log_result(result: Result, labels: Labels) -> None:
    """Log a complete result, or show a partial one on a server. A failure leaves it pending."""
    if is_logged(result):
        return
    defer(result, labels)
    where = destination(result.results_dir)
    state = str(where), result.id, result.created, result.complete
    if state not in _refused and (result.complete or (where.server and _is_news(result))):
        _attempt(where, labels.name, lambda: send_result(result), on_refusal=lambda: _refused.add(state))


def log_stopped(result: Result) -> None:
    """Mark the preview of a job that has failed or been interrupted, so that it is not left RUNNING."""
    where = destination(result.results_dir)
    if where.server and not result.complete:
        _attempt(where, result.id, lambda: close_preview(result))


def log_report(results_dir: Path, name: str, folder: Path, title: str | None = None) -> None:
    """Log a report's folder in place of the last of its name. A failure leaves it pending.

    Its run is called `title`, or else `name`.
    """
    subject = f"report-{hashlib.sha256(name.encode()).hexdigest()[:20]}"
    with editing_receipt(results_dir, subject) as receipt:
        receipt.name, receipt.title, receipt.folder = name, title, os.path.relpath(folder, results_dir)
        receipt.versions.append(datetime.now(UTC).isoformat())
    _attempt(destination(results_dir), name, lambda: send_report(results_dir, subject))


def send_result(result: Result) -> None:
    """Give a result its run or preview, unless it has one. Raises `TrackingError`."""
    default = Labels(default_name(result.choices, result.config))
    _note(result.results_dir, result.id, result.created, default, replace=False)
    with _sole_access(result.results_dir, JOBS, result.id) as (connection, receipt):
        record = find_result(result.results_dir, result.id)
        if record is None or record.created == result.created:  # or else it has been rerun since
            content = result_content(result, Labels(str(receipt.name), receipt.sweep))
            seconds = result.cpu_seconds if result.complete else None
            _replace_runs(connection, result.id, receipt, result.created, content, seconds)


def send_report(results_dir: Path, subject: str) -> None:
    """Give a report's last version its run, and link its study's runs to it. Raises `TrackingError`."""
    with _sole_access(results_dir, REPORTS, subject) as (connection, receipt):
        content = report_content(str(receipt.name), receipt.title, results_dir / str(receipt.folder))
        _replace_runs(connection, subject, receipt, receipt.versions[-1], content, seconds=0)
        connection.link_to_report(str(receipt.name))


def close_preview(result: Result) -> None:
    """Mark a job's preview as KILLED. Raises `TrackingError`."""
    with _sole_access(result.results_dir, JOBS, result.id) as (connection, receipt):
        for run in _own_runs(connection, result.id, receipt):
            if run.status == "RUNNING" and not run.deleted:
                connection.end(run.id, "KILLED")


def table_page(where: Destination, experiment: str) -> str:
    """The address of the table of `JOBS` or `REPORTS`, from the root of the UI. Raises `TrackingError`."""
    with _connect(where, experiment) as connection:
        return runs_page(connection.experiment_id)


def find_backlog(results_dir: Path, results: list[Result]) -> Backlog:
    """Ask the destination, since receipts cannot tell that a server was emptied. Raises `TrackingError`."""
    finished, running = _holdings(results_dir, JOBS)
    lacking = [result for result in results if (result.id, result.created) not in finished]
    unfinished = [result for result in lacking if not result.complete]
    reports = {subject: read_receipt(results_dir, subject) for subject in report_subjects(results_dir)}
    shown = _holdings(results_dir, REPORTS)[0] if reports else set()
    return Backlog(
        results=[result for result in lacking if result.complete],
        reports=[
            subject
            for subject, receipt in reports.items()
            if receipt.folder
            and receipt.versions
            and (results_dir / receipt.folder).is_dir()
            and (subject, receipt.versions[-1]) not in shown
        ],
        unfinished=unfinished,
        stopped=[result for result in unfinished if result.id in running and not is_running(result)],
        logged=[result for result in results if (result.id, result.created) in finished],
    )


def clear_backlog(results_dir: Path, backlog: Backlog) -> Iterator[tuple[str, Exception | None]]:
    """Log each job and report, and yield its subject with its error, if any. One holds back no other.

    Raises `TrackingError` if the destination is lost, and leaves the rest pending.
    """
    for result in backlog.stopped:
        close_preview(result)
    for result in backlog.logged:
        if result.complete and not is_logged(result):  # its receipt is lost or out of date
            send_result(result)
    sendings = {result.id: partial(send_result, result) for result in backlog.results}
    sendings |= {subject: partial(send_report, results_dir, subject) for subject in backlog.reports}
    for subject, send in sendings.items():
        try:
            send()
        except RefusedError as error:
            yield subject, error
        except TrackingError:
            raise
        except Exception as error:  # its files may hold anything
            yield subject, error
        else:
            yield subject, None


def _replace_runs(
    connection: "Connection",
    subject: str,
    receipt: Receipt,
    version: str,
    content: AbstractContextManager[Content],
    seconds: float | None,
) -> None:
    """Leave a subject with one run, which is finished if its duration is known.

    MLflow cannot take a point back, so a preview or a half-made run is replaced, not added to.
    """
    runs = _own_runs(connection, subject, receipt)
    current = kept = next(
        (run.id for run in runs if (run.version, run.status) == (version, "FINISHED")), None
    )
    if current is None:
        with content as made:
            current = connection.start(subject, version, made)
    for run in runs:
        if run.id != current and not run.deleted:
            connection.retire(run)
    if seconds is not None:
        if not kept:  # last, so that two are never finished at once
            connection.end(current, "FINISHED", milliseconds(version) + round(seconds * 1000))
        receipt.logged[str(connection.where.identity)] = version


def _own_runs(connection: "Connection", subject: str, receipt: Receipt) -> list["LoggedRun"]:
    """Those that this results_dir has made."""
    return [run for run in connection.runs(subject) if run.version in receipt.versions]


@contextmanager
def _sole_access(results_dir: Path, experiment: str, subject: str) -> Iterator[tuple["Connection", Receipt]]:
    """While no other process may change a subject's runs or its receipt."""
    with (
        editing_receipt(results_dir, subject) as receipt,
        _connect(destination(results_dir), experiment) as connection,
    ):
        yield connection, receipt


def _connect(where: Destination, experiment: str) -> AbstractContextManager["Connection"]:
    from cfbench.tracking.client import connect  # MLflow takes seconds to import

    return connect(where, experiment)


def _holdings(results_dir: Path, experiment: str) -> tuple[set[tuple[str, str]], set[str]]:
    """The subjects and versions that have a finished run, and the subjects with a running one."""
    with _connect(destination(results_dir), experiment) as connection:
        runs = list(connection.runs())
    finished = {(run.subject, run.version) for run in runs if run.status == "FINISHED"}
    return finished, {run.subject for run in runs if run.status == "RUNNING" and not run.deleted}


def _is_news(so_far: Result) -> bool:
    """A preview reads all the seeds so far, so a job of very many blocks does not get one for each."""
    stage = so_far.id, so_far.created, PREVIEWS * len(so_far.missing_seeds) // so_far.num_seeds
    news = stage not in _previewed
    _previewed.add(stage)
    return news


def _note(results_dir: Path, subject: str, version: str, labels: Labels, replace: bool = True) -> None:
    with editing_receipt(results_dir, subject) as receipt:
        if replace or receipt.name is None:
            receipt.name, receipt.sweep = labels
        if version not in receipt.versions:
            receipt.versions.append(version)


def _attempt(
    where: Destination, name: str, send: Callable[[], None], on_refusal: Callable[[], None] = lambda: None
) -> None:
    """A destination that cannot be reached is not tried again, since each try may take seconds."""
    if str(where) in _given_up:
        return
    advice = "Results are safe in their files. Upload them later with `python -m cfbench sync`."
    try:
        send()
    except RefusedError as error:
        on_refusal()
        log.warning("%s: %s %s", name, error, advice)
    except TrackingError as error:
        _given_up.add(str(where))
        log.warning("%s %s", error, advice)
