"""Draws the negatives that a target trains on, by their rough scores, and scores those exactly."""

import math
from typing import Any

import numpy as np
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.kernels.jit import Matrix, kernel, part, signed
from seqrec_dist.ops.kernels.products import dot
from seqrec_dist.ops.kernels.vectors import (
    LANES,
    full,
    lanes_less,
    load,
    prefetch,
    rough_exp2,
    store,
    total,
    where_less,
)

_LOG2_E = math.log2(math.e)
# A negative's weight in the draw is between 2 to these powers times the positive's, so that sums stay finite.
_POWERS = (-100, 100)
_TARGETS_PER_TASK = 16
_CACHE_LINE = 16  # entries


@kernel
def draw(
    keys: Matrix,
    negatives: Ints,
    bias: Matrix,
    uniform: Matrix,
    wanted: int,
    rough: NDArray[Any],
    units: NDArray[np.float32],
    queries: Matrix,
    hits: Ints,
    offsets: Ints,
    rows: Ints,
    scores: Matrix,
) -> None:
    """Fills in each target's `rows` after its positive, and its `scores`. `ops.hard_negatives` defines the arguments.

    `rough * units` approximates the queries' products with the negatives. uniform: [1, some], numbers in (0, 1].
    """
    for task in prange(-(-len(queries) // _TARGETS_PER_TASK)):
        weights, first = np.empty((1, len(negatives)), np.float32), signed(task) * _TARGETS_PER_TASK
        picked = np.empty(rows.shape[1] - 1, np.int64)
        for target in range(first, min(first + _TARGETS_PER_TASK, len(queries))):
            scores[target, 0] = dot(queries, target, keys, rows[target, 0])
            _weigh(weights, rough, target, units[target], bias, scores[target, 0])
            if hits[target] >= 0:
                weights[0, hits[target]] = 0
            bar = (_sum(weights) + 1) / wanted
            count = _pick(weights, bar, uniform, offsets[target], picked)
            for place in range(1, count + 1):
                negative = picked[place - 1]
                rows[target, place] = negatives[negative]
                scores[target, place] = bias[0, negative] + np.log(np.float32(max(bar / weights[0, negative], 1)))
                for column in range(0, keys.shape[1], _CACHE_LINE):
                    prefetch(keys, negatives[negative], column)
            for place in range(1, count + 1):
                scores[target, place] += dot(queries, target, keys, rows[target, place])


@part
def _weigh(weights: Matrix, rough: NDArray[Any], row: int, unit: float, bias: Matrix, positive: float) -> None:
    """Writes about each negative's `exp(score - positive)`."""
    for start in range(0, weights.shape[1], LANES):
        power = load(rough, row, start) * (unit * _LOG2_E) + (load(bias, 0, start) * _LOG2_E - positive * _LOG2_E)
        power = where_less(_POWERS[0], power, power, _POWERS[0])
        store(weights, 0, start, rough_exp2(where_less(power, _POWERS[1], power, _POWERS[1])))


@part
def _sum(weights: Matrix) -> float:
    a = b = c = d = full(0)
    for start in range(0, weights.shape[1], 4 * LANES):
        a, b = a + load(weights, 0, start), b + load(weights, 0, start + LANES)
        c, d = c + load(weights, 0, start + 2 * LANES), d + load(weights, 0, start + 3 * LANES)
    return total((a + b) + (c + d))


@part
def _pick(weights: Matrix, bar: float, uniform: Matrix, first: int, drawn: Ints) -> int:
    """Lists the places at which a weight is above `bar` times its random number. Returns how many there are."""
    count = 0
    for start in range(0, weights.shape[1], 64):
        lanes = np.uint64(0)
        for offset in range(0, 64, LANES):
            chosen = lanes_less(load(uniform, 0, first + start + offset) * bar, load(weights, 0, start + offset))
            lanes |= chosen << np.uint64(offset)
        while lanes and count < len(drawn):
            drawn[count] = start + signed(trailing_zeros(lanes))
            lanes &= lanes - np.uint64(1)
            count += 1
    return count
