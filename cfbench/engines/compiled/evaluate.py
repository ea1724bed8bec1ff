"""Passing test data and probes through a network. Measuring spends its time here.

They are cut into tiles of examples that go through side by side, with vectors across examples.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite.binding import get_host_cpu_features

from cfbench.engines.compiled.jit import part
from cfbench.engines.compiled.layout import aligned_zeros
from cfbench.engines.compiled.vectors import (
    Pointer,
    Vector,
    at,
    fma,
    load,
    lowest_bit,
    nonzero_bits,
    relu,
    store,
    total,
    zeros,
)

# As wide as lets eight sums stay in registers. It must be a power of two, or LLVM splits it into scalars.
TILE = 32 if get_host_cpu_features().get("avx512f") else 8


class Tiles(NamedTuple):
    """Only the inputs that are nonzero somewhere in a tile are kept, the bias's constant 1 among them."""

    inputs: np.ndarray  # (examples, inputs), as they came
    examples: np.ndarray  # (tiles, TILE): the example at each place; the last tile repeats its last
    bounds: np.ndarray  # (tiles + 1,): where each tile's part of the next two begins
    live: np.ndarray  # which input
    values: np.ndarray  # (live, TILE)


def tile(inputs: np.ndarray) -> Tiles:
    groups = [
        np.pad(group, (0, TILE - len(group)), "edge") for group in _alike(inputs, np.arange(len(inputs)))
    ]
    blocks = [np.vstack([inputs[group].T, np.ones(TILE, np.float32)]) for group in groups]
    live = [np.flatnonzero(block.any(1)) for block in blocks]
    values = aligned_zeros(sum(map(len, live)), TILE)
    np.concatenate([block[rows] for block, rows in zip(blocks, live, strict=True)], out=values)
    return Tiles(inputs, np.array(groups), np.cumsum([0, *map(len, live)]), np.concatenate(live), values)


def _alike(inputs: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Halve the rows along their main axis until they fit tiles: like examples share their zeros.

    The grouping changes no result, since examples never mix.
    """
    if len(rows) <= TILE:
        return [rows]
    centred = inputs[rows] - inputs[rows].mean(0)
    scores = centred @ centred[0]
    for _ in range(3):
        scores = centred @ (np.sign(scores) @ centred)
    ordered, cut = rows[np.argsort(scores)], -(-len(rows) // TILE) // 2 * TILE
    return _alike(inputs, ordered[:cut]) + _alike(inputs, ordered[cut:])


class Sheet(NamedTuple):
    """Room for a tile's activations. Each layer lists only the units that fire somewhere in it."""

    values: np.ndarray  # (positions, TILE)
    live: np.ndarray  # (positions,): which unit
    counts: np.ndarray  # (layers,)


def new_sheet(positions: int, layers: int) -> Sheet:
    return Sheet(aligned_zeros(positions, TILE), np.zeros(positions, np.int64), np.zeros(layers, np.int64))


@part
def _hidden_layer(
    layer: Any, weights: Pointer, inputs: Pointer, live: Pointer, count: int, units: Pointer, fired: Pointer
) -> int:
    """Eight units at a time: each input is loaded once for eight sums, which stay in registers."""
    kept = 0
    for unit in range(0, layer.units, 8):
        a = b = c = d = e = f = g = h = zeros(TILE)
        for n in range(count):
            x, w = load(inputs, n * TILE, TILE), at(weights, live[n] * layer.stride + unit)
            a, b, c, d = fma(w[0], x, a), fma(w[1], x, b), fma(w[2], x, c), fma(w[3], x, d)
            e, f, g, h = fma(w[4], x, e), fma(w[5], x, f), fma(w[6], x, g), fma(w[7], x, h)
        kept = _keep(b, unit + 1, units, fired, _keep(a, unit, units, fired, kept))
        kept = _keep(d, unit + 3, units, fired, _keep(c, unit + 2, units, fired, kept))
        kept = _keep(f, unit + 5, units, fired, _keep(e, unit + 4, units, fired, kept))
        kept = _keep(h, unit + 7, units, fired, _keep(g, unit + 6, units, fired, kept))
    return _keep(zeros(TILE) + 1, layer.units, units, fired, kept)


@part
def _keep(sums: Vector, unit: int, units: Pointer, fired: Pointer, kept: int) -> int:
    activation = relu(sums)
    store(units, kept * TILE, activation)
    fired[kept] = unit
    return kept + (nonzero_bits(activation) != 0)


@part
def hidden_layers(
    layers: np.ndarray, weights: Pointer, tiles: Tiles, tile: int, sheet: Sheet
) -> tuple[Pointer, Pointer, int]:
    """Put a tile's activations on the sheet. Returns the last layer's, their units and their count."""
    first = tiles.bounds[tile]
    inputs, live = at(tiles.values, first * TILE), at(tiles.live, first)
    count = tiles.bounds[tile + 1] - first
    for number in range(len(layers) - 1):
        layer = layers[number]
        units, fired = at(sheet.values, layer.sink * TILE), at(sheet.live, layer.sink)
        count = _hidden_layer(layer, at(weights, layer.start), inputs, live, count, units, fired)
        inputs, live, sheet.counts[number] = units, fired, count
    return inputs, live, count


@part
def _output_layer(
    layer: Any, weights: Pointer, inputs: Pointer, live: Pointer, count: int, outputs: Pointer
) -> None:
    for output in range(layer.units):
        sums, row = zeros(TILE), at(weights, layer.start + output * layer.stride)
        for n in range(count):
            sums = fma(row[live[n]], load(inputs, n * TILE, TILE), sums)
        store(outputs, output * TILE, sums)


@part
def evaluate(layers: np.ndarray, weights: Pointer, tiles: Tiles, sheet: Sheet, result: Pointer) -> None:
    """Write every example's outputs to `result`, as (examples, outputs)."""
    if widens(layers):
        evaluate_widening(layers, weights, tiles.inputs, sheet.values, result)
        return
    last = layers[len(layers) - 1]
    outputs = at(sheet.values, last.sink * TILE)
    for tile in range(len(tiles.examples)):
        inputs, live, count = hidden_layers(layers, weights, tiles, tile, sheet)
        _output_layer(last, weights, inputs, live, count, outputs)
        examples = at(tiles.examples, tile * TILE)
        for output in range(last.units):
            for place in range(TILE):
                result[examples[place] * last.units + output] = outputs[output * TILE + place]


NARROW = 32
BLOCK = 128  # of the wide layer's units at once, so that their weights stay in the first-level cache


@part
def widens(layers: np.ndarray) -> bool:
    """Whether this is a value network in which a narrow hidden layer feeds a wide one, as Acrobot's does.

    The examples of a tile have few of the narrow layer's zeros in common, but each has many of its own.
    So there each example goes through alone, with vectors across units, and skips the rows that it can.
    """
    if len(layers) != 3:
        return False
    return layers[0].units == NARROW and layers[1].units % BLOCK == 0 and layers[2].units == 1


@part
def _narrow_layer(layer: Any, weights: Pointer, example: Pointer, units: Pointer) -> None:
    sums = load(weights, layer.inputs * layer.stride, NARROW)
    for n in range(layer.inputs):
        sums = fma(example[n], load(weights, n * layer.stride, NARROW), sums)
    store(units, 0, relu(sums))


@part
def _block(stride: int, weights: Pointer, narrow: Pointer, outward: Pointer) -> float:
    """What a block of wide units adds to the output."""
    sums, firing = load(weights, NARROW * stride, BLOCK), nonzero_bits(load(narrow, 0, NARROW))
    while firing:
        n = lowest_bit(firing)
        sums, firing = fma(narrow[n], load(weights, n * stride, BLOCK), sums), firing & (firing - 1)
    return total(relu(sums) * load(outward, 0, BLOCK))


@part
def evaluate_widening(
    layers: np.ndarray, weights: Pointer, inputs: np.ndarray, room: np.ndarray, result: Pointer
) -> None:
    """Write every example's output to `result`. As many go at a time as `room` has activations for."""
    wide, outward = layers[1], at(weights, layers[2].start)
    for first in range(0, len(inputs), room.size // NARROW):
        count = min(room.size // NARROW, len(inputs) - first)
        for n in range(count):
            _narrow_layer(layers[0], weights, at(inputs[first + n], 0), at(room, n * NARROW))
            result[first + n] = outward[wide.units]
        for unit in range(0, wide.units, BLOCK):
            columns = at(weights, wide.start + unit)
            for n in range(count):
                result[first + n] += _block(wide.stride, columns, at(room, n * NARROW), at(outward, unit))
