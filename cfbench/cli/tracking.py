"""The commands that deal with MLflow: `ui` and `sync`."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import track

from cfbench.config.checked import suggest
from cfbench.config.reading import parse
from cfbench.errors import ConfigError
from cfbench.results.store import all_results, check_writable, require_results
from cfbench.tracking.content import JOBS, REPORTS
from cfbench.tracking.destination import QUIET, Destination, TrackingError, destination, sqlite_uri
from cfbench.tracking.runs import clear_backlog, find_backlog, is_logged, table_page

HOST = "127.0.0.1"
# With one worker, this leaves a seventh of the memory that the server's defaults take.
LIGHT = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
HELP_FLAGS = frozenset({"-h", "--help"})
UI_HELP = """\
Usage: python -m cfbench ui [results_dir=DIR] [port=5000]

Start MLflow's UI on the store in results_dir, for this machine only, and print the addresses of the
runs and the reports. If MLFLOW_TRACKING_URI names a server, print its addresses instead."""
SYNC_HELP = """\
Usage: python -m cfbench sync [results_dir=DIR]

Log to MLflow every finished job and report that it lacks, each exactly once. They go to the
server that MLFLOW_TRACKING_URI names, or else to the store in results_dir."""


def ui(argv: list[str]) -> int:
    """Serve the embedded store until Ctrl-C, or print where a server has the runs."""
    if HELP_FLAGS.intersection(argv):
        print(UI_HELP)
        return 0
    results_dir, options = _read_options(argv, port="5000")
    port, where = _port(options["port"]), destination(results_dir)
    try:
        if not where.server:
            return _serve(where, port)
        if not where.server.startswith("http"):
            raise ConfigError(f"MLFLOW_TRACKING_URI: ui cannot serve {where}. Start `mlflow server` on it.")
        print(f"MLFLOW_TRACKING_URI names a server. {_directions(where, str(where))}")
        return 0
    except TrackingError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def sync(argv: list[str]) -> int:
    """Log what is pending, and return 1 if any of it still is."""
    if HELP_FLAGS.intersection(argv):
        print(SYNC_HELP)
        return 0
    results_dir, _ = _read_options(argv)
    results = require_results(results_dir)
    check_writable(results_dir)
    console, failed = Console(stderr=True), set()
    try:
        backlog = find_backlog(results_dir, results)
        total, hidden = len(backlog.results) + len(backlog.reports), not console.is_terminal
        sent = clear_backlog(results_dir, backlog)
        for subject, problem in track(
            sent, "Logging", total, console=console, transient=True, disable=hidden
        ):
            if problem:
                failed.add(subject)
                print(f"Error: {subject} stays pending. {problem}", file=sys.stderr)
    except TrackingError as error:
        print(f"Error: {error} Nothing is lost: run this again when it is mended.", file=sys.stderr)
        return 1
    jobs = sum(result.id not in failed for result in backlog.results)
    print(f"MLflow at {destination(results_dir)}")
    print(f"Jobs: {jobs} logged now, {len(backlog.logged)} already there.")
    if backlog.reports:
        print(f"Reports: {len(set(backlog.reports) - failed)} logged now.")
    if backlog.unfinished:
        print(f"Not finished: {len(backlog.unfinished)}. Each is logged once its command has run to the end.")
    return int(bool(failed))


def _read_options(argv: list[str], **defaults: str) -> tuple[Path, dict[str, str]]:
    """`results_dir`, and the command's other options."""
    options = {"results_dir": "results", **defaults}
    for line in argv:
        key, _, value = line.partition("=")
        if key not in options:
            raise ConfigError(f"{key}: this command has no such key. {suggest(key, options)}")
        if not value:
            raise ConfigError(f"{key}: needs a value, as in {key}={options[key]}.")
        options[key] = str(parse(line).value()) if value[0] in "'\"" else value
    return Path(options.pop("results_dir")).expanduser().absolute(), options


def _port(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 65535):
        raise ConfigError(f"port: must be a whole number from 1 to 65535, not {text!r}.")
    return int(text)


def _serve(where: Destination, port: int) -> int:
    if not where.database.exists():
        require_results(where.results_dir)
        raise ConfigError(
            f"results_dir: nothing in it is logged yet. First run {_sync_command(where.results_dir)}"
        )
    check_writable(where.database.parent)
    _check_port(port)
    print(f"Starting MLflow's UI on {where}", flush=True)
    doubtful = [result for result in all_results(where.results_dir) if not is_logged(result)]
    if doubtful and (pending := len(find_backlog(where.results_dir, doubtful).results)):
        print(f"Finished jobs not yet in it: {pending}. To add them, run {_sync_command(where.results_dir)}")
    directions = _directions(where, f"http://{HOST}:{port}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` stops the server as Ctrl-C does
    with _server(where, port) as server:
        print(f"{directions}\nPress Ctrl-C to stop.", flush=True)
        try:
            return server.wait()
        except KeyboardInterrupt:
            return 0


def _directions(where: Destination, root: str) -> str:
    """MLflow keeps its choice of view in the browser, and an address sets it for one page only."""
    return (
        f"The runs are at {root}/{table_page(where, JOBS)}\n"
        f"The reports are at {root}/{table_page(where, REPORTS)}\n"
        'Other pages open in MLflow\'s GenAI view. There, click "Model training" at the top left, once.'
    )


def _check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise ConfigError(
            f"port: cannot listen on {port} ({os.strerror(error.errno or 0)}). "
            "Stop what is using it, or choose another, as in port=8080."
        ) from error


@contextmanager
def _server(where: Destination, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the server once it takes connections. Raises `TrackingError` if it does not start."""
    command = [sys.executable, "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri={sqlite_uri(where.database)}", "--no-serve-artifacts"]
    command += [f"--default-artifact-root={where.artifacts.as_uri()}"]
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=LIGHT | os.environ | QUIET, stdout=log, stderr=log)
        try:
            while not _listening(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise TrackingError(f"MLflow's UI did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.2)
            yield server
        finally:
            server.terminate()  # it passes this on to its worker
            server.wait()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _sync_command(results_dir: Path) -> str:
    return f"python -m cfbench sync {shlex.quote(f'results_dir={results_dir}')}"
