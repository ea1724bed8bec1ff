"""Running a study: check, select, evaluate, report."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from cfbench.analysis.ranking import Evaluation, Reference
from cfbench.analysis.selection import Selection, Trial
from cfbench.config.plain import for_the_record
from cfbench.errors import ConfigError
from cfbench.report.page import write_report
from cfbench.studies.definition import Study, check_study
from cfbench.studies.estimate import print_dry_run
from cfbench.studies.overrides import as_text, key_and_values, shrink
from cfbench.studies.plan import Plan, Planned, Planner, Runner, check_plans

UNSAID = ("data_dir", "results_dir", "threads", "rerun")  # of this machine, not of the study


def run_study(
    study: Mapping[str, Any],
    overrides: Sequence[str],
    runner: Runner,
    name: str,
    results_dir: Path,
    form: type[Study] = Study,
) -> Path | None:
    """Run a study of the given form, and return its report's page, or None after a dry run.

    `study` holds a file's values, with the `study.` overrides applied already.
    """
    checked, planner = check_study(study, form), Planner(runner)
    edits = [line for line in overrides if line.lstrip("+").startswith("study.")]
    of_jobs = [line for line in overrides if line not in edits]
    own_keys = {each.name for each in fields(form)} - {"seed", "num_seeds"}
    for key in {key for key, _ in map(key_and_values, of_jobs)} & own_keys:
        raise ConfigError(f"{key}: is a key of the study. Write study.{key}.")
    arms, changes = shrink(checked.arms(), of_jobs, lambda config: planner.check([config])[0].job.config)
    changes |= {key.lstrip("+"): values[0] for key, values in map(key_and_values, edits)}
    plans = planner.plan(arms)
    check_plans(checked, plans, changes)
    if checked.dry_run:
        print_dry_run(plans)
        return None

    planner.run([planned for plan in plans for _, planned in plan.trials])
    selections = [_select(plan, planner) for plan in plans]
    chosen = [
        _chosen_job(plan, selection, planner) for plan, selection in zip(plans, selections, strict=True)
    ]
    references = [plan.reference for plan in plans if plan.reference and plan.arm.runs_reference]
    planner.run([*references, *filter(None, chosen)])

    evaluations: dict[str, list[Evaluation]] = {}
    for plan, selection, job in zip(plans, selections, chosen, strict=True):
        evaluations.setdefault(plan.arm.comparison, []).append(_evaluation(plan, selection, job, planner))
    sections = [checked.comparisons[key].section(key, each) for key, each in evaluations.items()]
    appendices = checked.appendices(sections, changes)
    return write_report(
        results_dir, name, checked.title or name, _about(checked, overrides), sections, appendices
    )


def _about(study: Study, overrides: Sequence[str]) -> str:
    """A file's description no longer holds once overrides have shrunk the study, so they follow it."""
    shown = [
        f"{key}={','.join(map(as_text, for_the_record(values, key)))}"
        for key, values in map(key_and_values, overrides)
        if key not in UNSAID and not isinstance(getattr(study, key.removeprefix("study."), None), Path)
    ]
    return (study.about + f" This run has the overrides {' '.join(shown)}." * bool(shown)).strip()


def _select(plan: Plan, planner: Planner) -> Selection | None:
    if not (plan.trials and plan.arm.select_by):
        return None
    keys = list(plan.arm.grid)
    trials = [Trial(planned.values(keys), planner.results[planned.job.id]) for _, planned in plan.trials]
    return Selection(plan.arm.select_by, trials)


def _chosen_job(plan: Plan, selection: Selection | None, planner: Planner) -> Planned | None:
    """The job at the selected values, which is the reference where selection agrees with it."""
    if selection is None:
        return plan.evaluation
    if selection.winner is None:
        return None
    if (
        plan.reference
        and plan.reference.values(list(plan.arm.grid)) == selection.trials[selection.winner].values
    ):
        return plan.reference
    return planner.check([plan.arm.evaluation | plan.trials[selection.winner][0]])[0]


def _evaluation(plan: Plan, selection: Selection | None, job: Planned | None, planner: Planner) -> Evaluation:
    reference = None
    if plan.reference:
        values, result = (
            plan.reference.values(list(plan.arm.grid)),
            planner.results.get(plan.reference.job.id),
        )
        reference = Reference(plan.arm.chooser, values, result)
    return Evaluation(
        label=plan.arm.label,
        choices=plan.evaluation.job.choices,
        setting=plan.evaluation.job.experiment.setting,
        result=planner.results[job.job.id] if job else None,
        group=plan.arm.group,
        selection=selection,
        reference=reference,
    )
