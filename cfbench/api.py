"""Running experiments and reading results from a script or notebook. `docs/python.md` has examples."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cfbench import tracking
from cfbench.results.result import Result, each_seed_once
from cfbench.results.store import find_result, require_results

if TYPE_CHECKING:
    import pandas as pd


def run_experiment(
    *overrides: str,
    config_dir: str | PathLike[str] | None = None,
    name: str | None = None,
    track: bool = True,
    **values: Any,
) -> Result:
    """Run one configuration with all its seeds. Seeds that are already stored are not run again.

    Args:
        overrides: As on the command line, such as `"optimizer.lr=2**-8"`. They win over `values`.
        config_dir: A folder of your own YAML files and modules.
        name: The MLflow run's name. By default it is made from the chosen options.
        track: Whether to log to MLflow now. `python -m cfbench sync` can do so later.
        values: Top-level keys of the config. A string picks an option of a group, as in
            `setting="mnist"`. A dictionary changes keys within it, as in `setting={"episodes": 50}`,
            or with a `_target_`, which may be a class or function itself, defines a new option.

    Raises:
        ConfigError: The configuration is wrong. Nothing has been run or written.
    """
    from cfbench.config.build import build_job
    from cfbench.config.keywords import compose_keywords
    from cfbench.results.compute import compute

    job = build_job(*compose_keywords(overrides, values, None if config_dir is None else Path(config_dir)))
    labels = tracking.Labels(name or tracking.default_name(job.choices, job.config))
    log = tracking.log_result if track else tracking.defer
    try:
        result = compute(job, on_block=lambda so_far: log(so_far, labels))
    except BaseException:
        if track and (partial := find_result(job.results_dir, job.id)):
            tracking.log_stopped(partial)
        raise
    log(result, labels)
    return result


def load_results(
    results_dir: str | PathLike[str] = "results", curves: bool = False, superseded: bool = False
) -> "pd.DataFrame":
    """Every stored seed as a tidy table: a row for each summary or, with `curves`, each point.

    The columns are `job`, the main options, every config key that differs between jobs, `seed`,
    `status`, `metric`, `step` (for curves) and `value`. A seed that jobs share appears once,
    under the newest of them. A job whose config has since been run with other code or data is left
    out, unless `superseded` asks for it.

    Raises:
        ConfigError: The folder holds no results.
    """
    return each_seed_once(require_results(Path(results_dir).expanduser().absolute()), curves, superseded)
