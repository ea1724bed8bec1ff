"""What a release shows to programs. Run on a released commit, this prints the record that tests hold us to:

python -m tests.released.behaviour DATA_DIR > tests/released/COMMIT.json
"""

import dataclasses
import inspect
import json
import pkgutil
import sys
import tempfile
from pathlib import Path

import cfbench
from cfbench.config.compose import compose

OWN = Path(__file__).parent / "own"
GROUPS = ("setting", "optimizer", "method", "model", "protocol", "metrics")
SETTINGS = "base examples lessons episodes states prediction holdout datasets mastery folds nested visited"
SETTINGS += " alternating split permuted environment mountain_car acrobot"
MODULES = [  # those that a method, setting, model or metric of one's own may import
    *(f"cfbench.{name}" for name in ("api", "errors", "schema", "seeding", "target")),
    *(f"cfbench.methods.{name}" for name in "base batch ewc l2_init replay shrink_perturb upgd".split()),  # noqa: SIM905
    *(f"cfbench.metrics.{name}" for name in ("base", "forgetting", "performance", "representation", "tasks")),
    *(f"cfbench.models.{name}" for name in ("mlp", "module")),
    *(f"cfbench.settings.{name}" for name in SETTINGS.split()),
    "cfbench.results.result",
]
TYPES = {
    "cfbench.schema": (
        "CHECKED",
        "Code",
        "Count",
        "Decay",
        "Index",
        "NonNegative",
        "Positive",
        "Seed",
        "Share",
    ),
    "cfbench.metrics.base": ("Array", "Interval"),
    "cfbench.settings.examples": ("Error",),
}

CAR = "setting.episodes=2 optimizer.lr=0.002"
QUADRANTS = "setting=quadrants optimizer.lr=0.02 metrics=[forgetting,running_accuracy,pairwise_interference]"
LINE = "setting=line optimizer.lr=0.02 metrics=[rmsve,pairwise_interference] measure.every=4"
METHODS = ("replay", "ewc", "l2_init", "shrink_perturb", "upgd", "every_hook", "drifting_l2", "own_replay")
RUNS = [
    CAR,
    f"{CAR} engine=torch",
    f"{CAR} protocol=described setting.target_period=7",
    f"{CAR} protocol=described setting.target_period=7 optimizer=adamw",
    *(f"{CAR} method={name} optimizer={each}" for name in METHODS for each in ("adam", "adamw")),
    QUADRANTS,
    *(
        f"{QUADRANTS} method={name} optimizer={each}"
        for name in ("replay", "every_hook")
        for each in ("sgd", "adagrad")
    ),
    LINE,
    f"{LINE} method=replay",
    f"{LINE} method=replay optimizer=adagrad",
    "setting=gymnasium setting.episodes=2 setting.test_size=9 setting.probe_size=3 setting.rollouts=2",
]
IMAGE_RUNS = [
    "setting=mnist optimizer=sgd measure.every=50",
    "setting=split_mnist setting.epochs=1 setting.tasks=[[0,1],[2,3]] model.hidden=[16] optimizer=sgd",
    "setting=permuted_mnist setting.tasks=2 setting.examples_per_task=50 model.hidden=[16] optimizer=sgd",
]


def parameters(code):
    """The names of a callable's parameters, with a `?` after those that may be left out."""
    if dataclasses.is_dataclass(code):  # pydantic's have no signature until they are first used
        fields = dataclasses.fields(code)
        return [each.name + "?" * (each.default is not each.default_factory) for each in fields]
    try:
        found = inspect.signature(code).parameters.values()
    except (TypeError, ValueError):
        return None
    return [each.name + "?" * (each.default is not each.empty) for each in found]


def definitions(name):
    """A module's own public functions and classes, and the public members of those."""
    for key, value in vars(pkgutil.resolve_name(name)).items():
        if key in TYPES.get(name, ()):
            yield f"{name}:{key}", None
        elif key[0] != "_" and getattr(value, "__module__", None) == name:
            yield f"{name}:{key}", parameters(value)
            for member, code in vars(value).items() if inspect.isclass(value) else ():
                if member[0] != "_":
                    yield f"{name}:{key}.{member}", parameters(code) if inspect.isfunction(code) else None


def config(choice):
    """The resolved values of a group's option, under dotted keys."""

    def flat(node, prefix):
        for key, value in node.items():
            yield from (
                flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]
            )

    return dict(flat(compose([choice, "data_dir=data"])[0], ""))


def numbers(line, folder, data_dir="."):
    """A short run's names, and the summaries of its two seeds."""
    common = {"num_seeds": 2, "device": "cpu", "results_dir": folder, "data_dir": data_dir}
    outcome = cfbench.run_experiment(*line.split(), config_dir=OWN, track=False, **common).outcome
    return {
        "curves": {name: curve.steps.tolist() for name, curve in outcome.curves.items()},
        "summaries": {name: values.tolist() for name, values in outcome.summaries.items()},
    }


def record(data_dir):
    conf = Path(cfbench.__file__).parents[1] / "conf"
    choices = [f"{group}={path.stem}" for group in GROUPS for path in sorted((conf / group).glob("*.yaml"))]
    default = config("seed=0")
    with tempfile.TemporaryDirectory() as folder:
        runs = {line: numbers(line, folder, data_dir) for line in RUNS + IMAGE_RUNS}
    return {
        "names": {name: found for module in MODULES for name, found in definitions(module)},
        "configs": {"seed=0": default}
        | {
            choice: {key: value for key, value in config(choice).items() if default.get(key, ...) != value}
            for choice in choices
        },
        "runs": runs,
    }


if __name__ == "__main__":
    sections = (
        f'"{title}": {{\n'
        + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n}"
        for title, entries in record(sys.argv[1]).items()
    )
    print("{" + ",\n".join(sections) + "}")
