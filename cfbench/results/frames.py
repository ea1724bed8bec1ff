"""Names that have moved to `result` and `migration`."""

from cfbench.results.migration import INCIDENTAL as NEVER_SHOWN
from cfbench.results.result import each_seed_once

__all__ = ["NEVER_SHOWN", "each_seed_once"]
