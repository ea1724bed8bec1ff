"""Studies: tune on some seeds, evaluate on others, and report. `docs/studies.md` gives the file format."""

from typing import Any


def run_study(study: Any, overrides: Any, runner: Any, name: Any, results_dir: Any, form: Any = None) -> Any:
    """`stages.run_study` with the thesis's keys, for callers that do not yet name a form."""
    from cfbench.studies import stages
    from cfbench.thesis import ThesisStudy

    return stages.run_study(study, overrides, runner, name, results_dir, form or ThesisStudy)
