"""Which source this Python ran for each module, since a file may be edited after it was imported.

From the moment that this module is imported, each import of a file outside the installed libraries keeps
the source that it ran. For any other module, the file must be older than the import, as far as that is known.
"""

import itertools
import os
import sys
import sysconfig
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from cfbench.errors import ConfigError

STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class Import(NamedTuple):
    """One run of a module's file."""

    spec: ModuleSpec  # a reload makes a new one
    source: bytes | None  # None if it is not known, or failed half way
    order: int  # in which imports ended; 0 for those that were not watched
    again: bool = False  # other modules may hold parts of an earlier import


HISTORY: dict[str, list[Import]] = {}
_SOUGHT: dict[str, float] = {}  # when each module was last looked for, just before its import
_RELOADED: set[str] = set()
_ORDER = itertools.count(1)


def is_installed(file: str) -> bool:
    """Whether a file is part of Python or of an installed library."""
    folders = file.split(os.sep)  # noqa: PTH206 - this runs at every import
    return file.startswith(STANDARD_LIBRARY) or "site-packages" in folders or "dist-packages" in folders


def read_source(spec: ModuleSpec) -> bytes:
    """What a module's file holds now."""
    loader: Any = spec.loader
    path = str(spec.origin)
    try:
        return loader.get_data(path) if hasattr(loader, "get_data") else Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"code: cannot read {path} ({error}). Restore it, or restart Python.") from error


def last_import(spec: ModuleSpec) -> Import:
    """The import that made a loaded module."""
    history = HISTORY.setdefault(spec.name, [])
    if not (history and history[-1].spec is spec):
        source, file = read_source(spec), Path(str(spec.origin))
        status = next(path for path in (file, *file.parents) if path.exists()).stat()  # perhaps an archive's
        changed = status.st_ctime if os.name == "posix" else status.st_mtime
        known = changed < (_SOUGHT.get(spec.name) or _started()) and not _has_old_bytecode(spec, source)
        again = spec.name in _RELOADED or bool(history)
        history.append(Import(spec, source if known else None, next(_ORDER) * again, again))
    return history[-1]


class _Loader(SourceFileLoader):
    """Python's own loader, which also keeps the source, and never runs the bytecode of an earlier one."""

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        spec, source = module.__spec__, self.get_data(self.path)
        outdated = _has_old_bytecode(spec, source)
        code = self.source_to_code(source, self.path) if outdated else self.get_code(self.name)
        assert code is not None
        ran = None
        try:
            exec(code, vars(module))
            ran = source
        finally:
            history = HISTORY.setdefault(self.name, [])
            history.append(Import(spec, ran, next(_ORDER), self.name in _RELOADED or bool(history)))


class _Finder:
    """Finds what the finders after it would, and has `_Loader` load it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        _SOUGHT[name] = time.time()
        if target is not None:
            _RELOADED.add(name)
        later = (
            each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec")
        )
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and type(spec.loader) is SourceFileLoader and not is_installed(spec.loader.path):
            spec.loader = _Loader(spec.loader.name, spec.loader.path)
        return spec


def _has_old_bytecode(spec: ModuleSpec, source: bytes) -> bool:
    """Python overlooks an edit that keeps a file's size and is made within the second of the last."""
    if isinstance(spec.loader, SourceFileLoader) and spec.cached:
        with suppress(FileNotFoundError, SyntaxError):
            if Path(spec.cached).stat().st_mtime <= Path(spec.loader.path).stat().st_mtime:
                return spec.loader.get_code(spec.name) != spec.loader.source_to_code(source, spec.loader.path)
    return False


@cache
def _started() -> float:
    """When this Python started, by the clock that dates files."""
    import psutil

    started = psutil.Process().create_time()
    if sys.platform == "linux":  # which gives the time of booting in whole seconds, and starts in hundredths
        started += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time() + 0.01
    return started


def _watch() -> None:
    """Modules whose import is under way date from now, and so does all that `cfbench` has just imported."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
    under_way = {frame.f_globals.get("__name__", ""): frame.f_code for frame in frames}
    for name, code in under_way.items():
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec and spec.name == name and isinstance(spec.loader, SourceFileLoader):
            with suppress(OSError, SyntaxError):
                source = spec.loader.get_data(spec.loader.path)
                if spec.loader.source_to_code(source, spec.loader.path) == code:
                    HISTORY[name] = [Import(spec, source, 0)]
    if "cfbench" in under_way:
        _SOUGHT.update({name: time.time() for name in sys.modules if name.startswith("cfbench.")})
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())


_watch()
