"""Studies: tune on some seeds, evaluate on others, and report. `docs/studies.md` gives the file format."""

from typing import Any


def run_study(*arguments: Any) -> Any:
    """`stages.run_study` with the thesis's keys, for callers that do not yet name a form."""
    from cfbench.studies import stages
    from cfbench.thesis import ThesisStudy

    return stages.run_study(*(*arguments[:5], ThesisStudy))
