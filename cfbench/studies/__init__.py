"""Studies: tune on some seeds, evaluate on others, and report. `docs/studies.md` gives the file format."""

from cfbench.studies.stages import run_study

__all__ = ["run_study"]
