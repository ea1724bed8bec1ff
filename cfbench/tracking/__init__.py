"""MLflow as a view of the result files. Importing this package does not import MLflow."""

from cfbench.tracking.destination import uses_server
from cfbench.tracking.receipts import Labels, default_name, join_sweep
from cfbench.tracking.runs import defer, is_logged, log_report, log_result, log_stopped

__all__ = [
    "Labels",
    "default_name",
    "defer",
    "is_logged",
    "join_sweep",
    "log_report",
    "log_result",
    "log_stopped",
    "uses_server",
]
