"""The commands that deal with MLflow: `ui` and `sync`."""

import shlex
import signal
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from cfbench.config.checked import suggest
from cfbench.config.overrides import parse
from cfbench.errors import ConfigError
from cfbench.results.store import all_results, check_writable, require_results
from cfbench.tracking import is_logged
from cfbench.tracking.destination import Destination, TrackingError, destination
from cfbench.tracking.runs import runs_page
from cfbench.tracking.server import HOST, check_port, serve
from cfbench.tracking.sync import clear_backlog, find_backlog

HELP_FLAGS = frozenset({"-h", "--help"})
UI_HELP = """\
Usage: python -m cfbench ui [results_dir=DIR] [port=5000]

Start MLflow's UI on the store in results_dir, for this machine only, and print the address of the
runs table. If MLFLOW_TRACKING_URI names a server, print that server's address instead."""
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
        print(f"MLFLOW_TRACKING_URI names a server. The runs are at {where}{runs_page(where)}")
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
    console = Console(stderr=True)
    try:
        backlog = find_backlog(results_dir, results)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            row = bar.add_task("Logging", total=len(backlog.results))
            clear_backlog(results_dir, backlog, lambda: bar.advance(row))
    except TrackingError as error:
        print(f"Error: {error} Nothing is lost: run this again when it is mended.", file=sys.stderr)
        return 1
    print(f"MLflow at {destination(results_dir)}")
    print(f"Jobs: {len(backlog.results)} logged now, {backlog.logged} already there.")
    if backlog.reports:
        print(f"Reports: {len(backlog.reports)} logged now.")
    if backlog.unfinished:
        print(f"Not finished: {len(backlog.unfinished)}. Each is logged once its command has run to the end.")
    return 0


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
    check_port(port)
    print(f"Starting MLflow's UI on {where}", flush=True)
    if pending := sum(not is_logged(result) and result.complete for result in all_results(where.results_dir)):
        print(f"Finished jobs not yet in it: {pending}. To add them, run {_sync_command(where.results_dir)}")
    page = runs_page(where)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` stops the server as Ctrl-C does
    with serve(where.database, port) as server:
        print(f"The runs are at http://{HOST}:{port}{page}\nPress Ctrl-C to stop.", flush=True)
        try:
            return server.wait()
        except KeyboardInterrupt:
            return 0


def _sync_command(results_dir: Path) -> str:
    return f"python -m cfbench sync {shlex.quote(f'results_dir={results_dir}')}"
