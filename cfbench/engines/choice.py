"""Choosing the engine for a recipe. Importing this imports neither Numba nor PyTorch."""

import os
from collections.abc import Sequence
from typing import Literal

from cfbench.engines.base import Engine, Stack, as_rule
from cfbench.errors import ConfigError
from cfbench.learner.recipe import Recipe
from cfbench.models import MLP
from cfbench.objectives import BUILT_IN

EngineName = Literal["auto", "compiled", "torch"]
DeviceName = Literal["auto", "cpu", "cuda"]


def choose_engine(
    recipe: Recipe,
    engine: EngineName,
    device: DeviceName,
    threads: int | None,
    method_keys: Sequence[str] = (),
) -> Engine:
    """`auto` is the compiled engine wherever it can do the job, unless CUDA is asked for.

    `method_keys` are what errors call the methods.
    """
    threads = threads or _own_cores()
    obstacle = "device=cuda" if device == "cuda" else beyond_kernels(recipe)
    if engine == "compiled" and obstacle:
        raise ConfigError(f"engine: the compiled engine cannot run {obstacle}. Use engine=auto.")
    if engine != "torch" and not obstacle:
        return CompiledEngine(recipe, threads)

    from cfbench.engines.torch.engine import TorchEngine

    return TorchEngine(recipe, device, threads, method_keys)


def _own_cores() -> int:
    """Joblib gives each worker its share in this variable, and SLURM through the CPU affinity."""
    if share := os.environ.get("NUMBA_NUM_THREADS"):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def beyond_kernels(recipe: Recipe) -> str | None:
    """The part of a recipe that the kernels do not cover, if any."""
    obstacles = {
        "a schedule": recipe.schedule is not None,
        "clipping": recipe.clip_norm is not None,
        f"{recipe.optimizer.name} with these arguments": as_rule(recipe) is None,
        "an objective of your own": type(recipe.objective) not in BUILT_IN,
        "a model other than an MLP": not isinstance(recipe.model, MLP),
        "a method": bool(recipe.methods),
        "batches of several examples": recipe.problem.batch_size > 1,
        "a head for each task": recipe.problem.multi_head,
        "a target network": recipe.problem.target_period > 0,
    }
    return next((name for name, applies in obstacles.items() if applies), None)


class CompiledEngine(Engine):
    """Runs a recipe in kernels, on the CPU."""

    name = "compiled"
    device = "cpu"
    stack_size = 25  # enough seeds to a call that Python's share of the time is small

    def __init__(self, recipe: Recipe, threads: int) -> None:
        self.recipe, self.workers = recipe, threads

    def stack(self, seeds: Sequence[int]) -> Stack:
        from cfbench.engines.compiled.stack import CompiledStack

        return CompiledStack(self.recipe, seeds)
