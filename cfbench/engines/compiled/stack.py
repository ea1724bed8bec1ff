"""A stack of networks that the kernels learn and measure."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from cfbench.engines.base import Stack, as_rule
from cfbench.engines.compiled import kernels
from cfbench.engines.compiled.evaluate import Tiles, new_sheet, tile
from cfbench.engines.compiled.gradient import ERRORS, Columns, as_columns
from cfbench.engines.compiled.layout import aligned_zeros, lay_out, new_networks, new_scratch, pack
from cfbench.engines.compiled.update import coefficients
from cfbench.learner.recipe import Recipe
from cfbench.models import MLP
from cfbench.settings.examples import Error, Examples, Stretch

_TILES: WeakKeyDictionary[Examples, Tiles] = WeakKeyDictionary()


class CompiledStack(Stack):
    """MLPs under the four rules, learned one example at a time."""

    def __init__(self, recipe: Recipe, seeds: Sequence[int]) -> None:
        problem, model, rule = recipe.problem, recipe.model, as_rule(recipe)
        assert isinstance(model, MLP) and rule is not None
        self.rule, self.width = coefficients(rule), problem.outputs
        self.classify = recipe.objective.classifies
        self.layers = lay_out([problem.inputs, *model.hidden, problem.outputs])
        self.stack = new_networks(self.layers, len(seeds))
        for weights, seed in zip(self.stack.weights, seeds, strict=True):
            pack(self.layers, model.initial_layers(seed, problem.inputs, problem.outputs), weights)
        self.scratch = new_scratch(self.layers)
        self.sheet = new_sheet(len(self.scratch.activations), len(self.layers))
        self.moved = aligned_zeros(self.stack.weights.shape[1])
        self.tables: WeakKeyDictionary[Examples, Columns] = WeakKeyDictionary()

    def learn(self, stretch: Stretch) -> tuple[np.ndarray, np.ndarray]:
        table, rows = self._table(stretch.examples), np.ascontiguousarray(stretch.rows[:, :, 0])
        hits, diverged = np.zeros(rows.shape, bool), np.zeros(len(rows), bool)
        kernels.learn(self.stack, self.rule, table, rows, stretch.steps, self.scratch, hits, diverged)
        return hits, diverged

    def finite(self, who: np.ndarray) -> np.ndarray:
        return np.array([np.isfinite(self.stack.weights[seed]).all() for seed in who])

    def outputs(self, examples: Examples, who: np.ndarray) -> np.ndarray:
        result = np.empty((len(who), _rows(examples), self.width), np.float32)
        kernels.outputs(self.stack, who, _tiles(examples), self.sheet, result)
        return result[:, : len(examples)]

    def predictions(self, examples: Examples, who: np.ndarray) -> np.ndarray:
        result = np.empty((len(who), len(examples)), np.int64)
        kernels.winners(self.outputs(examples, who).reshape(-1, self.width), result.reshape(-1))
        return result

    def hidden(self, examples: Examples, who: np.ndarray) -> list[np.ndarray]:
        result = np.zeros((len(who), self.layers[-1]["sink"], _rows(examples)), np.float32)
        kernels.activations(self.stack, who, _tiles(examples), self.sheet, result)
        spans = self.layers[["sink", "units"]][:-1].tolist()
        return [result[:, sink : sink + units, : len(examples)].swapaxes(1, 2) for sink, units in spans]

    def error_changes(self, probes: Examples, error: Error, who: np.ndarray) -> np.ndarray:
        outputs = np.empty((_rows(probes), self.width), np.float32)
        trial = kernels.Updated(self.moved, np.empty(self.stack.idle.shape[1], bool), outputs)
        task = self._table(probes), _tiles(probes), ERRORS.index(error)
        result = np.empty((len(who), len(probes)))
        kernels.error_changes(self.stack, who, self.rule, *task, self.scratch, self.sheet, trial, result)
        return result

    def _table(self, examples: Examples) -> Columns:
        if examples not in self.tables:
            self.tables[examples] = as_columns(examples, self.classify)
        return self.tables[examples]


def _rows(examples: Examples) -> int:
    return len(examples) * (1 if examples.next_inputs is None else 2)


def _tiles(examples: Examples) -> Tiles:
    """The inputs, followed by the next inputs if there are any."""
    if examples not in _TILES:
        parts = [part for part in (examples.inputs, examples.next_inputs) if part is not None]
        _TILES[examples] = tile(np.concatenate(parts, dtype=np.float32))
    return _TILES[examples]
