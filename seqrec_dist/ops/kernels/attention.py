"""Causal softmax attention over sequences that lie end to end, without a mask or a matrix of weights in memory.

`LANES` neighbouring queries form a group and share a vector. So its scores are [keys, LANES], and a softmax runs down
their columns. The kernels take:

qkv: [slots, 3 * dim].
earlier: [1, slots], the number of events before each slot in its sequence.
pieces: the slots at which the work is cut, each the first of a sequence, and then the end.
kept: [1, WINDOWS + LANES * the longest piece], dropout's factors, of which each group takes a window. Or empty.
"""

import math

import numpy as np
from numba import prange

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.kernels.jit import Matrix, kernel, part, signed
from seqrec_dist.ops.kernels.products import multiply, transpose
from seqrec_dist.ops.kernels.vectors import LANES, Vector, exp2, full, lane_numbers, load, store, where_less

WINDOWS = 2**16
_LOG2_E = math.log2(math.e)


@kernel
def attend(qkv: Matrix, earlier: Matrix, pieces: Ints, heads: int, kept: Matrix, add: Matrix, out: Matrix) -> None:
    """Writes the heads' outputs into `out`, [slots, dim], plus `add` unless that is empty."""
    for task in prange((len(pieces) - 1) * heads):
        piece, head = divmod(signed(task), heads)
        slots = slice(pieces[piece], pieces[piece + 1])
        scratch = np.empty((out.shape[1] + slots.stop - slots.start, LANES), np.float32)
        _forward(qkv, earlier, slots, head, heads, kept, add, out, scratch)


@kernel
def attend_backward(
    qkv: Matrix, earlier: Matrix, pieces: Ints, heads: int, kept: Matrix, by_out: Matrix, by_qkv: Matrix
) -> None:
    """Writes the gradient into `by_qkv`. It computes the weights again."""
    for task in prange((len(pieces) - 1) * heads):
        piece, head = divmod(signed(task), heads)
        slots = slice(pieces[piece], pieces[piece + 1])
        scratch = np.empty((by_out.shape[1] + 2 * (slots.stop - slots.start), LANES), np.float32)
        _backward(qkv, earlier, slots, head, heads, kept, by_out, by_qkv, scratch)


@part
def _forward(
    qkv: Matrix,
    earlier: Matrix,
    slots: slice,
    head: int,
    heads: int,
    kept: Matrix,
    add: Matrix,
    out: Matrix,
    scratch: Matrix,
) -> None:
    q, k, v = _columns(out.shape[1], head, heads)
    columns = scratch[: q.stop - q.start, :LANES]
    for first in range(slots.start, slots.stop, LANES):
        queries, keys = _group(earlier, first, slots.stop)
        weights = scratch[len(columns) : len(columns) + keys.stop - keys.start, :LANES]
        _softmax(weights, qkv[queries, q], qkv[keys, k], load(earlier, 0, first), columns)
        for key in range(len(weights)):
            store(weights, key, 0, load(weights, key, 0) * _kept(kept, first * heads + head, key))
        multiply(out[queries, q], weights.T, qkv[keys, v], add[queries, q])


@part
def _backward(
    qkv: Matrix,
    earlier: Matrix,
    slots: slice,
    head: int,
    heads: int,
    kept: Matrix,
    by_out: Matrix,
    by_qkv: Matrix,
    scratch: Matrix,
) -> None:
    q, k, v = _columns(by_out.shape[1], head, heads)
    columns = scratch[: q.stop - q.start, :LANES]
    scale = len(columns) ** -0.5
    for first in range(slots.start, slots.stop, LANES):
        queries, keys = _group(earlier, first, slots.stop)
        count, lanes = keys.stop - keys.start, queries.stop - first
        weights = scratch[len(columns) : len(columns) + count, :LANES]
        by_score = scratch[len(columns) + count : len(columns) + 2 * count, :LANES]
        _softmax(weights, qkv[queries, q], qkv[keys, k], load(earlier, 0, first), columns)
        transpose(columns, by_out[queries, q])
        multiply(by_score, qkv[keys, v], columns, weights[:0])

        mean = full(0)
        for key in range(count):
            by_weight = load(by_score, key, 0) * _kept(kept, first * heads + head, key)
            mean += load(weights, key, 0) * by_weight
            store(by_score, key, 0, by_weight)
        for key in range(count):
            weight = load(weights, key, 0)
            store(by_score, key, 0, (load(by_score, key, 0) - mean) * weight * scale)
            store(weights, key, 0, weight * _kept(kept, first * heads + head, key))

        multiply(by_qkv[queries, q], by_score.T, qkv[keys, k], weights[:0])
        for slot in range(first, queries.stop):
            for column in range(0, len(columns), LANES):
                store(by_qkv[:, k], slot, column, full(0))
                store(by_qkv[:, v], slot, column, full(0))
        multiply(by_qkv[keys, k], by_score[:, :lanes], qkv[queries, q], by_qkv[keys, k])
        multiply(by_qkv[keys, v], weights[:, :lanes], by_out[queries, q], by_qkv[keys, v])


@part
def _columns(dim: int, head: int, heads: int) -> tuple[slice, slice, slice]:
    """Where a head has its queries, keys and values."""
    start, stop = head * dim // heads, (head + 1) * dim // heads
    return slice(start, stop), slice(start + dim, stop + dim), slice(start + 2 * dim, stop + 2 * dim)


@part
def _group(earlier: Matrix, first: int, stop: int) -> tuple[slice, slice]:
    """The slots of the group that starts at `first`, and all slots that it attends to."""
    stop = min(first + LANES, stop)
    return slice(first, stop), slice(first - signed(earlier[0, first]), stop)


@part
def _kept(kept: Matrix, group: int, key: int) -> Vector:
    """Dropout's factors on a key's weights. An odd multiplier scatters the groups' windows."""
    return load(kept, 0, group * 40503 % WINDOWS + key * LANES) if kept.size else full(1)


@part
def _softmax(weights: Matrix, queries: Matrix, keys: Matrix, earlier: Vector, columns: Matrix) -> None:
    """Writes a group's attention weights, [keys, LANES]. `columns` is scratch, and lanes without a query hold junk."""
    transpose(columns, queries)
    multiply(weights, keys, columns, weights[:0])
    own = lane_numbers() + (len(keys) - len(queries))
    highest = full(-np.inf)
    for key in range(len(keys)):
        score = where_less(own, key, -np.inf, where_less(key, own - earlier, -np.inf, load(weights, key, 0)))
        highest = where_less(highest, score, score, highest)
        store(weights, key, 0, score)
    sums, scale = full(0), _LOG2_E * len(columns) ** -0.5
    for key in range(len(keys)):
        power = exp2((load(weights, key, 0) - highest) * scale)
        sums += power
        store(weights, key, 0, power)
    share = 1 / sums
    for key in range(len(keys)):
        store(weights, key, 0, load(weights, key, 0) * share)
