"""Results with chosen values, so that what a report should say is known."""

import uuid

import numpy as np

from cfbench.analysis.ranking import Evaluation, Reference
from cfbench.results.formats import write_block
from cfbench.results.result import Result
from cfbench.results.store import save_record
from cfbench.run.outcome import Curve, Outcome

RMSVE = {"_target_": "cfbench.metrics.performance.rmsve", "better": "lower"}
METRICS = {"rmsve": RMSVE, "retention": {"better": "higher"}, "mine": {"better": "lower"}}


def stored(
    folder,
    optimizer="sgd",
    lr=0.01,
    status="ok",
    seed=0,
    missing=0,
    setting="mountain_car",
    config=None,
    method="none",
    curves=None,
    **summaries,
):
    """Each summary has a value for each seed. `missing` further seeds were asked for but not run."""
    values = {name: np.array(each, float) for name, each in summaries.items()}
    first = next(iter(values.values()))
    curves = curves or {"rmsve": Curve(np.arange(3), first[:, None] + np.arange(3))}
    outcome = Outcome(seed + np.arange(len(first)), np.broadcast_to(status, len(first)), curves, values)
    choices = {"setting": setting, "optimizer": optimizer, "method": method, "protocol": "published"}
    config = {"optimizer": {"_target_": optimizer, "lr": lr}, "metrics": METRICS, "measure": {"every": 1}} | (
        config or {}
    )
    key, count = uuid.uuid4().hex, len(first) + missing
    result = Result(folder, key, seed, count, choices, config, "compiled", "cpu", {}, "2025-01-01T00:00:00")
    write_block(result.block_folder, outcome, cpu_seconds=1.0)
    save_record(result)
    return result


def evaluation(folder, label, group="", **values):
    result = stored(folder, label, **values)
    return Evaluation(label, result.choices, result, group, reference=Reference("author", {}, result))
