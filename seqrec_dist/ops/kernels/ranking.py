"""One pass over a tile of first-pass scores, which settles exactly only those that could change the result."""

from typing import Any

import numpy as np
from numba import prange
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.kernels.jit import Matrix, kernel, part, signed
from seqrec_dist.ops.kernels.products import dot
from seqrec_dist.ops.kernels.vectors import LANES, lanes_less, load

_STRIDE = 4 * LANES
_ALL = np.uint64(2**_STRIDE - 1)


@kernel
def keep_best(
    rough: NDArray[Any],
    units: NDArray[np.float32],
    margins: NDArray[np.float32],
    queries: Matrix,
    keys: Matrix,
    items: Ints,
    seen: Ints,
    seen_offsets: Ints,
    best_scores: Matrix,
    best_items: Ints,
) -> None:
    """Offers each key's item to each query's best, a heap with the lowest on top, unless its sorted `seen` has it.

    `rough` is within `margins` of `queries @ keys.T / units`.
    """
    for query in prange(len(queries)):
        bar = best_scores[query, 0] / units[query] - margins[query]
        for start in range(0, len(keys), _STRIDE):
            lanes = _ALL ^ _lanes_below(rough, query, start, bar)
            while lanes:
                key = start + signed(trailing_zeros(lanes))
                lanes &= lanes - np.uint64(1)
                if key >= len(keys) or rough[query, key] < bar:
                    continue
                score = dot(queries, query, keys, key)
                if score > best_scores[query, 0] and not _holds(seen, seen_offsets, query, items[key]):
                    _replace_lowest(best_scores, best_items, query, score, items[key])
                    bar = best_scores[query, 0] / units[query] - margins[query]


@kernel
def count_beaten(
    scores: Matrix,
    low: NDArray[np.float32],
    high: NDArray[np.float32],
    bar: Any,
    queries: Matrix,
    keys: Matrix,
    counts: Any,
) -> None:
    """Adds to `counts` how many of each query's `scores` are below `low`, or below `high` and in fp64 below `bar`."""
    for query in prange(len(queries)):
        count = 0
        for start in range(0, len(keys), _STRIDE):
            real = _ALL >> np.uint64(max(start + _STRIDE - len(keys), 0))
            surely = _lanes_below(scores, query, start, low[query]) & real
            unsure = _lanes_below(scores, query, start, high[query]) & real & ~surely
            count += _count_bits(surely)
            while unsure:
                key, exact = start + signed(trailing_zeros(unsure)), 0.0
                unsure &= unsure - np.uint64(1)
                for column in range(keys.shape[1]):
                    exact += np.float64(queries[query, column]) * keys[key, column]
                count += exact < bar[query]
        counts[query] += count


@part
def _lanes_below(scores: NDArray[Any], row: int, start: int, bar: float) -> np.uint64:
    """A bit for each of `_STRIDE` scores that is below `bar`. Past the row's end a score is 0."""
    lanes = np.uint64(0)
    for offset in range(0, _STRIDE, LANES):
        lanes |= lanes_less(load(scores, row, start + offset), bar) << np.uint64(offset)
    return lanes


@part
def _count_bits(bits: np.uint64) -> int:
    count = 0
    while bits:  # LLVM knows this loop, and makes it one instruction
        bits &= bits - np.uint64(1)
        count += 1
    return count


@part
def _holds(values: Ints, offsets: Ints, index: int, value: int) -> bool:
    low, high = offsets[index], offsets[index + 1]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return bool(low < offsets[index + 1] and values[low] == value)


@part
def _replace_lowest(scores: Matrix, items: Ints, row: int, score: float, item: int) -> None:
    place, child, size = 0, 1, scores.shape[1]
    while child < size:
        child += child + 1 < size and scores[row, child + 1] < scores[row, child]
        if scores[row, child] >= score:
            break
        scores[row, place], items[row, place] = scores[row, child], items[row, child]
        place, child = child, 2 * child + 1
    scores[row, place], items[row, place] = score, item
