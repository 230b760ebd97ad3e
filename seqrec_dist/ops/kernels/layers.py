"""A linear layer with what follows it, and a layer norm. Each reads its rows from memory once, in either direction.

All matrices are contiguous, and one that is not wanted has no rows. A gradient by weights is summed in parts of
`_TASK_ROWS` rows, so that it does not depend on the number of threads.
"""

import numba
import numpy as np
from numba import prange
from numpy.lib.stride_tricks import as_strided

from seqrec_dist.ops.kernels.jit import Matrix, kernel, part, signed
from seqrec_dist.ops.kernels.products import multiply
from seqrec_dist.ops.kernels.vectors import LANES, Vector, full, lane_numbers, load, store, total, where_less

# So many rows of a narrow layer stay in the nearest cache.
_ROWS = 48
_TASK_ROWS = 8 * _ROWS


@kernel
def linear(x: Matrix, weight: Matrix, bias: Matrix, relu: bool, kept: Matrix, add: Matrix, out: Matrix) -> None:
    """`out = add + kept * relu(x @ weight + bias)`"""
    biases = as_strided(bias, (_ROWS, len(bias)), (0, bias.itemsize))
    for task in prange(-(-len(x) // _ROWS)):
        rows = slice(signed(task) * _ROWS, (signed(task) + 1) * _ROWS)
        multiply(out[rows, 0:], x[rows, 0:], weight[:, 0:], biases)
        if relu or len(kept) or len(add):
            _finish(_line(out[rows]), relu, _line(kept[rows]), _line(add[rows]))


@kernel
def linear_backward(
    x: Matrix,
    weight: Matrix,
    rectified: Matrix,
    kept: Matrix,
    by_out: Matrix,
    by_x: Matrix,
    by_weight: Matrix,
    by_bias: Matrix,
) -> None:
    """`weight` is [outputs, inputs] here. `rectified` is the output, if it went through a ReLU."""
    tasks = -(-len(x) // _TASK_ROWS)
    weight_parts, bias_parts = np.empty((tasks, weight.size), np.float32), np.empty((tasks, len(weight)), np.float32)
    for task in prange(tasks):
        own = weight_parts[task].reshape(weight.shape)[:, 0:]
        scratch, first = np.empty((_ROWS, len(weight)), np.float32), signed(task) * _TASK_ROWS
        for row in range(first, min(first + _TASK_ROWS, len(x)), _ROWS):
            rows = slice(row, row + _ROWS)
            by_product = by_out[rows]
            if len(rectified) or len(kept):
                by_product = scratch[: len(by_product)]
                _unfinish(_line(by_product), _line(by_out[rows]), _line(rectified[rows]), _line(kept[rows]))
            multiply(by_x[rows, 0:], by_product[:, 0:], weight[:, 0:], own[:0])
            multiply(own, by_product[:, 0:].T, x[rows, 0:], own if row > first else own[:0])
            _add_rows(_line(bias_parts[task]), by_product, row > first)
    _add_rows(_line(by_weight), weight_parts, False)
    _add_rows(_line(by_bias), bias_parts, False)


@numba.njit
def _line(matrix: Matrix) -> Matrix:
    return matrix.reshape(1, matrix.size)


@part
def _finish(out: Matrix, relu: bool, kept: Matrix, add: Matrix) -> None:
    for at in range(0, out.size, LANES):
        value = load(out, 0, at)
        value = where_less(value, 0, 0, value) if relu else value
        value = value * load(kept, 0, at) if kept.size else value
        store(out, 0, at, value + load(add, 0, at) if add.size else value)


@part
def _unfinish(by_product: Matrix, by_out: Matrix, rectified: Matrix, kept: Matrix) -> None:
    for at in range(0, by_out.size, LANES):
        value = load(by_out, 0, at) * load(kept, 0, at) if kept.size else load(by_out, 0, at)
        store(by_product, 0, at, where_less(0, load(rectified, 0, at), value, 0) if rectified.size else value)


@part
def _add_rows(sums: Matrix, matrix: Matrix, onto: bool) -> None:
    """Writes the sum of the rows into the one of `sums`, or adds it `onto` that."""
    for column in range(0, matrix.shape[1], LANES):
        running = load(sums, 0, column) if onto else full(0)
        for row in range(len(matrix)):
            running += load(matrix, row, column)
        store(sums, 0, column, running)


@kernel
def norm(x: Matrix, weight: Matrix, moments: Matrix, bias: Matrix, eps: float, out: Matrix) -> None:
    """`weight` and `bias` have one row. `moments` gets each row's mean, and one over its standard deviation."""
    width, share = x.shape[1], np.float32(1 / x.shape[1])
    for task in prange(-(-len(x) // _ROWS)):
        # A row's passes wait for each other. Taking the rows in turn for each pass gives the CPU work meanwhile.
        rows = range(signed(task) * _ROWS, min((signed(task) + 1) * _ROWS, len(x)))
        for row in rows:
            sums = full(0)
            for column in range(0, width, LANES):
                sums += load(x, row, column)
            moments[row, 0] = total(sums) * share
        for row in rows:
            sums = full(0)
            for column in range(0, width, LANES):
                centred = where_less(lane_numbers(), width - column, load(x, row, column) - moments[row, 0], 0)
                sums += centred * centred
            moments[row, 1] = np.float32(1) / np.sqrt(total(sums) * share + np.float32(eps))
        for column in range(0, width, LANES):
            factor, offset = load(weight, 0, column), load(bias, 0, column)
            for row in rows:
                store(out, row, column, _normal(x, moments, row, column) * factor + offset)


@kernel
def norm_backward(
    x: Matrix, weight: Matrix, moments: Matrix, by_out: Matrix, add: Matrix, by_x: Matrix, by_weights: Matrix
) -> None:
    """`add` is added to `by_x`. `by_weights` gets two rows: the gradients by the weight and by the bias."""
    parts = np.empty((-(-len(x) // _TASK_ROWS), by_weights.size), np.float32)
    for task in prange(len(parts)):
        own = parts[task].reshape(by_weights.shape)
        means, first = np.empty((_ROWS, 2), np.float32), signed(task) * _TASK_ROWS
        for row in range(first, min(first + _TASK_ROWS, len(x)), _ROWS):
            rows = slice(row, row + _ROWS)
            _norm_backward(x[rows], weight, moments[rows], by_out[rows], add[rows], by_x[rows], own, row > first, means)
    _add_rows(_line(by_weights), parts, False)


@part
def _norm_backward(
    x: Matrix,
    weight: Matrix,
    moments: Matrix,
    by_out: Matrix,
    add: Matrix,
    by_x: Matrix,
    sums: Matrix,
    onto: bool,
    means: Matrix,
) -> None:
    width, share = x.shape[1], np.float32(1 / x.shape[1])
    for row in range(len(x)):
        plain = along = full(0)
        for column in range(0, width, LANES):
            by_normal = load(by_out, row, column) * load(weight, 0, column)
            plain += by_normal
            along += by_normal * _normal(x, moments, row, column)
        means[row, 0], means[row, 1] = total(plain) * share, total(along) * share
    for column in range(0, width, LANES):
        factor = load(weight, 0, column)
        by_weight, by_bias = (load(sums, 0, column), load(sums, 1, column)) if onto else (full(0), full(0))
        for row in range(len(x)):
            gradient, normal = load(by_out, row, column), _normal(x, moments, row, column)
            by_weight += gradient * normal
            by_bias += gradient
            value = (gradient * factor - means[row, 0] - normal * means[row, 1]) * moments[row, 1]
            store(by_x, row, column, value + load(add, row, column) if add.size else value)
        store(sums, 0, column, by_weight)
        store(sums, 1, column, by_bias)


@part
def _normal(x: Matrix, moments: Matrix, row: int, column: int) -> Vector:
    return (load(x, row, column) - moments[row, 0]) * moments[row, 1]
