"""cfbench measures catastrophic forgetting in neural networks that learn online."""

import os
from typing import TYPE_CHECKING, Any

from cfbench.errors import ConfigError
from cfbench.moved import serve_moved_modules

if TYPE_CHECKING:
    from cfbench.api import load_results, run_experiment

__all__ = ["ConfigError", "load_results", "run_experiment"]

serve_moved_modules()

# Without this mode, MKL's rounding on AMD processors depends on where a matrix lies in memory, and so on a
# seed's place in its stack. MKL reads the variable once, when PyTorch first computes with it.
os.environ.setdefault("MKL_CBWR", "AUTO")


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that the science core and `--help` do without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from cfbench import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
