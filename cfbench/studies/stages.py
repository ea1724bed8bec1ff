"""Running a study: check, select, evaluate, report."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from cfbench.analysis.ranking import Evaluation, Reference
from cfbench.analysis.selection import Selection, Trial
from cfbench.config.plain import for_the_record
from cfbench.config.reading import short_key
from cfbench.errors import ConfigError
from cfbench.report.page import write_report
from cfbench.studies.definition import Arm, Overrides, Study, check_study
from cfbench.studies.estimate import print_dry_run
from cfbench.studies.overrides import as_text, key_and_values, shrink
from cfbench.studies.plan import Plan, Planned, Planner, Runner, check_plans

EVALUATION = "eval"  # tells its runs from those of selection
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

    named = partial(_run_name, among=arms)
    planner.run([(job, named(plan.arm, point)) for plan in plans for point, job in plan.trials])
    selections = [_select(plan, planner) for plan in plans]
    chosen = [
        _chosen_job(plan, selection, planner) for plan, selection in zip(plans, selections, strict=True)
    ]
    jobs = [
        (job, named(plan.arm, _winning_point(plan, selection), EVALUATION))
        for plan, selection, job in zip(plans, selections, chosen, strict=True)
        if job
    ]
    jobs += [
        (plan.reference, named(plan.arm, {}, f"{EVALUATION} ({plan.arm.chooser}'s)"))
        for plan in plans
        if plan.reference and plan.arm.runs_reference
    ]
    planner.run(jobs)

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


def _run_name(arm: Arm, point: Overrides, stage: str = "", *, among: Sequence[Arm]) -> str:
    """The learner's label, its group, the stage and the tuned values, as in `ewc SGD eval lr=2**-8`.

    MLflow's table shows only the start of a name, so the comparison comes last, and only if it is needed.
    """
    tuned = [
        f"{short_key(key.lstrip('+'), point)}={as_text(for_the_record(point[key], key))}" for key in point
    ]
    namesakes = sum((other.label, other.group) == (arm.label, arm.group) for other in among)
    return " ".join(
        filter(None, [arm.label, arm.group, stage, *tuned, f"in {arm.comparison}" * (namesakes > 1)])
    )


def _select(plan: Plan, planner: Planner) -> Selection | None:
    if not (plan.trials and plan.arm.select_by):
        return None
    keys = list(plan.arm.grid)
    trials = [Trial(planned.values(keys), planner.results[planned.job.id]) for _, planned in plan.trials]
    return Selection(plan.arm.select_by, trials)


def _winning_point(plan: Plan, selection: Selection | None) -> Overrides:
    return {} if selection is None or selection.winner is None else plan.trials[selection.winner][0]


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
    return planner.check([plan.arm.evaluation | _winning_point(plan, selection)])[0]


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
