"""Imports point only to the left, and the science knows nothing of Hydra or MLflow."""

import ast

import pytest

from tests.support import ROOT

LAYERS = [
    {"atomic", "errors", "moved", "schema", "seeding", "target"},
    {"settings", "models", "batch", "objectives", "metrics"},
    {"learner"},
    {"methods"},
    {"engines"},
    {"run"},
    {"results"},
    {"config", "analysis"},
    {"tracking", "report", "studies", "thesis", "sweeps"},
    {"api", "cli", "__main__", "__init__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
MODULES = {path.relative_to(ROOT / "cfbench"): path for path in sorted((ROOT / "cfbench").rglob("*.py"))}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def level(module):
    return LEVELS[module.parts[0].removesuffix(".py")]


def test_imports_point_left():
    rightward = [
        f"{module} imports {name[1]}"
        for module, path in MODULES.items()
        for name in imports(path)
        if name[0] == "cfbench" and LEVELS[name[1]] > level(module)
    ]
    assert not rightward


@pytest.mark.parametrize("library", ["hydra", "omegaconf", "mlflow"])
def test_the_science_and_the_results_do_without(library):
    users = [module for module, path in MODULES.items() if any(name[0] == library for name in imports(path))]
    assert users
    assert min(map(level, users)) >= LEVELS["config"]
