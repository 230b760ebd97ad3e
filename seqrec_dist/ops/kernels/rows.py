"""Loops over the rows of a table, each of which reads a row once where torch's operators would take several passes."""

import numpy as np
from numba import prange
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.kernels.jit import Matrix, kernel, part, signed
from seqrec_dist.ops.kernels.products import dot
from seqrec_dist.ops.kernels.vectors import LANES, full, load, prefetch, sqrt, store

# Scattered rows are asked for this many turns before they are needed.
_AHEAD = 4


@kernel
def adam(
    weights: Matrix,
    exp_avg: Matrix,
    exp_avg_sq: Matrix,
    changes: Matrix,
    rows: Ints,
    gradients: Matrix,
    numbers: tuple[float, ...],
) -> None:
    """Adam on these distinct `rows`. Unless `changes` is empty, `follow` times each row's change is added to it."""
    step_size, beta1, beta2, root_correction, eps, l2, gradient_scale, follow = numbers
    for index in prange(len(rows)):
        row, later = rows[index], rows[min(signed(index) + _AHEAD, len(rows) - 1)]
        for column in range(0, weights.shape[1], LANES):
            prefetch(weights, later, column)
            prefetch(exp_avg, later, column)
            prefetch(exp_avg_sq, later, column)
            weight = load(weights, row, column)
            gradient = load(gradients, index, column) * gradient_scale + weight * l2
            mean = load(exp_avg, row, column) * beta1 + gradient * (1 - beta1)
            square = load(exp_avg_sq, row, column) * beta2 + gradient * gradient * (1 - beta2)
            updated = weight - mean * step_size / (sqrt(square) * root_correction + eps)
            store(weights, row, column, updated)
            store(exp_avg, row, column, mean)
            store(exp_avg_sq, row, column, square)
            if changes.size:
                prefetch(changes, later, column)
                store(changes, row, column, load(changes, row, column) + (updated - weight) * follow)


@kernel
def sum_rows(out: Matrix, into: Ints, taken: Ints, factors: NDArray[np.float32], source: Matrix) -> None:
    """Sets `out` to 0, and adds `factors[e] * source[taken[e]]` to `out[into[e]]` for each entry `e`."""
    ends, order = np.empty(len(out) + 2, np.int64), np.empty(len(into), np.int64)
    _sort(into, ends, order)
    for row in prange(len(out)):
        _sum_into(out, row, order[ends[row] : ends[row + 1]], taken, factors, source)


@part
def _sum_into(out: Matrix, row: int, entries: Ints, taken: Ints, factors: NDArray[np.float32], source: Matrix) -> None:
    """Reads four rows of `source` side by side, so that their waits for memory overlap."""
    for column in range(0, out.shape[1], LANES):
        store(out, row, column, full(0))
    whole = len(entries) // 4 * 4
    for first in range(0, whole, 4):
        a, b, c, d = entries[first], entries[first + 1], entries[first + 2], entries[first + 3]
        rows, by = (taken[a], taken[b], taken[c], taken[d]), (factors[a], factors[b], factors[c], factors[d])
        for column in range(0, out.shape[1], LANES):
            sums = (
                load(out, row, column) + load(source, rows[0], column) * by[0] + load(source, rows[1], column) * by[1]
            )
            store(
                out, row, column, sums + load(source, rows[2], column) * by[2] + load(source, rows[3], column) * by[3]
            )
    for entry in entries[whole:]:
        other, factor = taken[entry], factors[entry]
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, load(out, row, column) + load(source, other, column) * factor)


@part
def _sort(values: Ints, starts: Ints, order: Ints) -> None:
    """A counting sort. It writes where each value starts, with two entries to spare, and the stable order."""
    for value in range(len(starts)):
        starts[value] = 0
    for value in values:
        starts[value + 2] += 1
    for value in range(2, len(starts)):
        starts[value] += starts[value - 1]
    for index in range(len(values)):
        order[starts[values[index] + 1]] = index
        starts[values[index] + 1] += 1


@kernel
def score_picks(queries: Matrix, keys: Matrix, rows: Ints, scores: Matrix) -> None:
    """`scores[q, p] = queries[q] @ keys[rows[q, p]]`"""
    for query in prange(len(rows)):
        for pick in range(rows.shape[1]):
            scores[query, pick] = dot(queries, signed(query), keys, rows[query, pick])


@kernel
def normalize(
    vectors: Matrix, gradient: Matrix, length: float, last_apart: bool, factor: float, offset: float, out: Matrix
) -> None:
    """Writes `pointwise.normalize` into `out`. Given a `gradient` by that, it writes the one by `vectors` instead."""
    width = vectors.shape[1] - last_apart
    x, given = vectors[:, :width], gradient if gradient.size else vectors
    for row in prange(len(vectors)):
        square = max(dot(x, row, x, row), 1e-24)
        scale, along = length / np.sqrt(square), dot(x, row, gradient, row) / square if gradient.size else 0.0
        for column in range(0, width, LANES):
            store(out, row, column, (load(given, row, column) - load(x, row, column) * along) * scale)
        if last_apart:
            out[row, width] = given[row, width] * factor + offset
