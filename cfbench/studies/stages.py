"""Running a study: check, select, evaluate, report."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cfbench.config.plain import for_the_record
from cfbench.errors import ConfigError
from cfbench.report.entries import Entry, Scoring, Section
from cfbench.report.selection import Selection, Trial
from cfbench.studies.arms import make_arms
from cfbench.studies.checks import check_plans
from cfbench.studies.definition import Comparison, Config, Study, check_study
from cfbench.studies.overrides import as_overrides, as_text, key_and_values
from cfbench.studies.plan import Plan, Planned, Planner, Runner
from cfbench.studies.shrink import shrink

# Keys that leave each seed's learning as it is. The scorecard checks seeds and intervals, cell by cell.
HARMLESS = re.compile(
    r"data_dir|results_dir|engine|device|threads|rerun|seed|num_seeds|.*\.every"
    r"|study\.\w+|study\..*\.(title|about|rank|exhibits|select_by|(tune|selection)\..*)"
)
UNSAID = ("data_dir", "results_dir", "threads", "rerun", "study.states")  # of this machine, not of the study
STUDY_ONLY = {"dry_run", "selection_seeds", "states", "step_sizes"}


def run_study(
    study: Mapping[str, Any], overrides: Sequence[str], runner: Runner, name: str, results_dir: Path
) -> Path | None:
    """Returns the report's page, or None after a dry run. `study` has the `study.` overrides already."""
    checked, planner = check_study(study), Planner(runner)
    edits = [line for line in overrides if line.lstrip("+").startswith("study.")]
    of_jobs = [line for line in overrides if line not in edits]
    for key in {key for key, _ in map(key_and_values, of_jobs)} & STUDY_ONLY:
        raise ConfigError(f"{key}: is a key of the study. Write study.{key}.")
    arms, changes = shrink(make_arms(checked), of_jobs, lambda config: planner.check([config])[0].job.config)
    changes |= {key.lstrip("+"): values[0] for key, values in map(key_and_values, edits)}
    plans = planner.plan(arms)
    check_plans(checked, plans, changes)
    if checked.dry_run:
        from cfbench.studies.estimate import print_dry_run

        print_dry_run(plans)
        return None

    planner.run([planned for plan in plans for _, planned in plan.trials])
    selections = [_select(plan, planner) for plan in plans]
    chosen = [
        _evaluation(plan, selection, planner) for plan, selection in zip(plans, selections, strict=True)
    ]
    scored = [plan.published for plan in plans if plan.published and plan.arm.scored]
    planner.run([*scored, *filter(None, chosen)])

    entries: dict[str, list[Entry]] = {}
    for plan, selection, job in zip(plans, selections, chosen, strict=True):
        entries.setdefault(plan.arm.comparison, []).append(_entry(plan, selection, job, planner))
    sections = [_section(checked, key, each, changes) for key, each in entries.items()]

    from cfbench.report.writing import write_report

    return write_report(results_dir, name, checked.title or name, _about(checked, overrides), sections)


def _about(study: Study, overrides: Sequence[str]) -> str:
    """A file's description no longer holds once overrides have shrunk the study, so they follow it."""
    shown = [
        f"{key}={','.join(map(as_text, for_the_record(values, key)))}"
        for key, values in map(key_and_values, overrides)
        if key not in UNSAID
    ]
    return (study.about + f" This run has the overrides {' '.join(shown)}." * bool(shown)).strip()


def _select(plan: Plan, planner: Planner) -> Selection | None:
    if not (plan.trials and plan.arm.select_by):
        return None
    keys = list(plan.arm.grid)
    trials = [Trial(planned.values(keys), planner.results[planned.job.id]) for _, planned in plan.trials]
    return Selection(plan.arm.select_by, trials)


def _evaluation(plan: Plan, selection: Selection | None, planner: Planner) -> Planned | None:
    """The job at the selected values, which is the thesis's own where selection agrees with it."""
    if selection is None:
        return plan.evaluation
    if selection.winner is None:
        return None
    if (
        plan.published
        and plan.published.values(list(plan.arm.grid)) == selection.trials[selection.winner].values
    ):
        return plan.published
    return planner.check([plan.arm.evaluation | plan.trials[selection.winner][0]])[0]


def _entry(plan: Plan, selection: Selection | None, job: Planned | None, planner: Planner) -> Entry:
    return Entry(
        label=plan.arm.label,
        choices=plan.evaluation.job.choices,
        setting=plan.evaluation.job.experiment.setting,
        result=planner.results[job.job.id] if job else None,
        group=plan.arm.group,
        selection=selection,
        published_values=plan.published.values(list(plan.arm.grid)) if plan.published else None,
        published=planner.results.get(plan.published.job.id) if plan.published else None,
    )


def _section(study: Study, name: str, entries: list[Entry], changes: Config) -> Section:
    comparison = study.comparisons[name]
    changed = {key: value for key, value in changes.items() if not HARMLESS.fullmatch(key)}
    return Section(
        name=name,
        title=comparison.title or name,
        entries=entries,
        about=comparison.about,
        rank=comparison.rank,
        exhibits=comparison.exhibits,
        hypotheses=comparison.hypotheses,
        scoring=_scoring(study, comparison, changed),
    )


def _scoring(study: Study, comparison: Comparison, changed: Config) -> Scoring | None:
    if not (comparison.published and comparison.published.tables):
        return None
    obstacle = ""
    if changed:
        obstacle = f"run with {' '.join(as_overrides(for_the_record(changed)))}"
    elif comparison.states and not study.states:
        obstacle = "needs the author's states, in study.states=FOLDER"
    return Scoring(comparison.published.tables, comparison.published.tolerance, obstacle)
