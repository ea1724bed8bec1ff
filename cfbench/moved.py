"""Released modules that have since been merged into others, and can still be imported by their old names."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

STACKED = {name: f"Stacked{name}" for name in ("Method", "Step", "Batch")}

# The released module: the one that holds its definitions now, and the new names of any that were renamed.
MOVED: dict[str, tuple[str, dict[str, str]]] = {
    "cfbench.metrics.tasks": ("cfbench.metrics.forgetting", {}),
    "cfbench.settings.episodes": ("cfbench.settings.prediction", {}),
    "cfbench.settings.folds": ("cfbench.settings.datasets", {}),
    "cfbench.settings.lessons": (
        "cfbench.settings.holdout",
        {"Lesson": "Epoch", "LessonPhase": "EpochPhase"},
    ),
    "cfbench.settings.mastery": ("cfbench.settings.alternating", {}),
    "cfbench.settings.nested": ("cfbench.settings.base", {}),
    "cfbench.settings.visited": ("cfbench.settings.states", {}),
    "cfbench.methods.base": ("cfbench.methods.released", STACKED),
    "cfbench.methods.batch": ("cfbench.methods.released", STACKED),
    "cfbench.methods.ewc": ("cfbench.methods.stacked", {}),
    "cfbench.methods.l2_init": ("cfbench.methods.stacked", {}),
    "cfbench.methods.replay": ("cfbench.methods.stacked", {}),
    "cfbench.methods.shrink_perturb": ("cfbench.methods.stacked", {}),
    "cfbench.methods.upgd": ("cfbench.methods.stacked", {}),
}


class MovedModules(MetaPathFinder, Loader):
    """Answers an import of a module in `MOVED` with the definitions of its successor."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        successor, renamed = MOVED[module.__name__]
        current = vars(import_module(successor))
        vars(module).update({name: value for name, value in current.items() if not name.startswith("__")})
        vars(module).update({old: current[new] for old, new in renamed.items()})


def serve_moved_modules() -> None:
    """Python asks this finder last, so it sees only imports that would otherwise fail."""
    sys.meta_path.append(MovedModules())
