"""Where runs go, and the environment variables with which MLflow is to reach that place."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SQLITE = "sqlite:///"
LOGIN = re.compile(r"(?<=://)[^/\s]+@")

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "true"}
CLIENT_DEFAULTS = {
    # By default one call to a dead server blocks for minutes, and a repeated call may make a second run.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "PGCONNECT_TIMEOUT": "5",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # A pooled connection would hold the database's file open, and go on writing to it once it is deleted.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
}

_environment_lock = threading.RLock()


class TrackingError(Exception):
    """The destination cannot be reached. The message holds no credentials."""


class RefusedError(TrackingError):
    """The destination answered, but did not take one job or report. It may well take the next."""


@dataclass(frozen=True)
class Destination:
    """The server that `MLFLOW_TRACKING_URI` names, or else an SQLite file. As text it has no credentials."""

    results_dir: Path
    server: str | None  # its URI, which may hold a password

    @property
    def database(self) -> Path:
        """The SQLite file that is used without a server."""
        named = _named_uri().removeprefix(SQLITE).partition("?")[0]
        return (Path(named) if named else self.results_dir / "mlflow.db").absolute()

    @property
    def artifacts(self) -> Path:
        """The folder for runs' files, unless a tracking server chooses one."""
        return (self.results_dir if self.server else self.database.parent) / "artifacts"

    @property
    def identity_file(self) -> Path:
        """Holds a random number that is drawn anew with each database."""
        return self.database.with_name(f"{self.database.name}.id")

    @property
    def identity(self) -> str | None:
        """What receipts call it: the same for a moved database, and None while there is none."""
        if self.server:
            return str(self)
        known = self.database.exists() and self.identity_file.exists()
        return self.identity_file.read_text("ascii", "replace") if known else None

    def __str__(self) -> str:
        return without_login(self.server).partition("?")[0].rstrip("/") if self.server else str(self.database)


def destination(results_dir: Path) -> Destination:
    """Where the runs of a results_dir go, as the environment now stands."""
    return Destination(results_dir, _named_uri() if uses_server() else None)


def uses_server() -> bool:
    """Whether any machine may log, which an SQLite file on a shared disk does not allow."""
    return bool(_named_uri()) and not _named_uri().startswith(SQLITE)


def sqlite_uri(database: Path) -> str:
    """MLflow's address for a file, with a minute's patience for the UI's writes."""
    path = str(database).replace("%", "%25").replace("?", "%3F")
    return f"{SQLITE}{path}?timeout=60"


def without_login(text: str) -> str:
    """Text with the user name and password taken out of each address in it.

    >>> without_login("no answer from https://me:pw@example.org/mlflow")
    'no answer from https://example.org/mlflow'
    """
    return LOGIN.sub("", text)


@contextmanager
def client_environment() -> Iterator[None]:
    """Set MLflow up for our calls only, which it allows by no means but the environment.

    Telemetry is off. For the rest, the user's own values win.
    """
    with _environment_lock:
        ours = {name: os.environ.get(name, value) for name, value in CLIENT_DEFAULTS.items()} | QUIET
        before = {name: os.environ[name] for name in ours if name in os.environ}
        os.environ.update(ours)
        try:
            yield
        finally:
            for name in ours.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)


def _named_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI", "").strip()
