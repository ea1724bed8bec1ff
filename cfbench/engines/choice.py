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
    """`auto` is the fastest that can do the job, unless CUDA is asked for.

    `method_keys` are what errors call the methods.
    """
    threads = threads or _own_cores()
    obstacle = "runs on the CPU only" if device == "cuda" else None
    if engine != "torch" and not obstacle and _is_built_in(recipe):
        return CompiledEngine(recipe, threads)

    from cfbench.engines.torch.engine import TorchEngine

    fallback = TorchEngine(recipe, device, threads, method_keys)  # which checks the recipe
    if engine == "torch":
        return fallback
    if not obstacle:
        from cfbench.engines.compiled.generated.program import Untraceable
        from cfbench.engines.compiled.generated.stack import GeneratedEngine

        try:
            return GeneratedEngine(recipe, threads)
        except Untraceable as reason:
            fallback.obstacle = f"the update {reason}"
            obstacle = f"cannot run this, since {fallback.obstacle}"
    if engine == "compiled":
        raise ConfigError(f"engine: the compiled engine {obstacle}. Use engine=auto.")
    return fallback


def _own_cores() -> int:
    """Joblib gives each worker its share in this variable, and SLURM through the CPU affinity."""
    if share := os.environ.get("NUMBA_NUM_THREADS"):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _is_built_in(recipe: Recipe) -> bool:
    """Whether the hand-written kernels cover it. They skip zeros, which generated ones cannot."""
    problem = recipe.problem
    return (
        isinstance(recipe.model, MLP)
        and type(recipe.objective) in BUILT_IN
        and as_rule(recipe) is not None
        and not (recipe.methods or problem.batch_size > 1 or problem.multi_head or problem.target_period)
    )


class CompiledEngine(Engine):
    """Runs a recipe in hand-written kernels, on the CPU."""

    name = speed = "compiled"
    device = "cpu"
    stack_size = 25  # enough seeds to a call that Python's share of the time is small

    def __init__(self, recipe: Recipe, threads: int) -> None:
        self.recipe, self.workers = recipe, threads

    def stack(self, seeds: Sequence[int]) -> Stack:
        from cfbench.engines.compiled.stack import CompiledStack

        return CompiledStack(self.recipe, seeds)
