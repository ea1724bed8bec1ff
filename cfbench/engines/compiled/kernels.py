"""The functions that a learner calls. Each takes the seeds one by one, and fills its last arguments."""

from typing import NamedTuple

import numpy as np

from cfbench.engines.compiled.evaluate import TILE, Sheet, Tiles, evaluate, hidden_layers
from cfbench.engines.compiled.gradient import Columns, differentiate, total_error, winner
from cfbench.engines.compiled.jit import FLUSHING, kernel, part, swap_float_mode
from cfbench.engines.compiled.layout import Networks, Scratch
from cfbench.engines.compiled.update import Coefficients, update
from cfbench.engines.compiled.vectors import Pointer, at


class Updated(NamedTuple):
    """Room for a network after an update that is not kept."""

    weights: np.ndarray
    stale: np.ndarray  # (rows,) bool
    outputs: np.ndarray  # on the probes


@part
def _weights(stack: Networks, seed: int) -> Pointer:
    return at(stack.weights, seed * stack.weights.shape[1])


@kernel
def learn(
    stack: Networks,
    rule: Coefficients,
    table: Columns,
    rows: np.ndarray,
    steps: np.ndarray,
    scratch: Scratch,
    hits: np.ndarray,
    diverged: np.ndarray,
) -> None:
    mode = swap_float_mode(FLUSHING)
    for seed in range(len(steps)):
        weights = _weights(stack, seed)
        for step in range(steps[seed]):
            hits[seed, step], finite = differentiate(stack.layers, weights, table, rows[seed, step], scratch)
            if not finite:
                diverged[seed] = True
                break
            update(rule, stack, seed, scratch, weights, None)
    swap_float_mode(mode)


@kernel
def outputs(stack: Networks, who: np.ndarray, tiles: Tiles, sheet: Sheet, result: np.ndarray) -> None:
    for n in range(len(who)):
        evaluate(stack.layers, _weights(stack, who[n]), tiles, sheet, at(result[n], 0))


@kernel
def winners(outputs: np.ndarray, result: np.ndarray) -> None:
    """Several times as fast as NumPy's argmax over a short axis."""
    for row in range(len(result)):
        result[row] = winner(at(outputs[row], 0), outputs.shape[1])


@kernel
def activations(stack: Networks, who: np.ndarray, tiles: Tiles, sheet: Sheet, result: np.ndarray) -> None:
    """`result` is (seeds, positions, examples), and starts as zeros."""
    for n in range(len(who)):
        for tile in range(len(tiles.examples)):
            hidden_layers(stack.layers, _weights(stack, who[n]), tiles, tile, sheet)
            examples = at(tiles.examples, tile * TILE)
            for number in range(len(stack.layers) - 1):
                sink = stack.layers[number].sink
                for kept in range(sink, sink + sheet.counts[number]):
                    values, unit = at(sheet.values, kept * TILE), at(result[n, sink + sheet.live[kept]], 0)
                    for place in range(TILE):
                        unit[examples[place]] = values[place]


@kernel
def error_changes(
    stack: Networks,
    who: np.ndarray,
    rule: Coefficients,
    probes: Columns,
    tiles: Tiles,
    error: int,
    scratch: Scratch,
    sheet: Sheet,
    trial: Updated,
    result: np.ndarray,
) -> None:
    mode = swap_float_mode(FLUSHING)
    layers, moved, outputs = stack.layers, at(trial.weights, 0), at(trial.outputs, 0)
    count, width = len(probes.targets), trial.outputs.shape[1]
    for n in range(len(who)):
        weights = _weights(stack, who[n])
        evaluate(layers, weights, tiles, sheet, outputs)
        before = total_error(error, probes, outputs, width)
        for row in range(len(trial.stale)):
            trial.stale[row] = True
        for probe in range(count):
            differentiate(layers, weights, probes, probe, scratch)
            update(rule, stack, who[n], scratch, moved, trial.stale)
            evaluate(layers, moved, tiles, sheet, outputs)
            result[n, probe] = (total_error(error, probes, outputs, width) - before) / count
    swap_float_mode(mode)
