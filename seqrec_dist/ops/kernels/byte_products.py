"""Inner products of vectors of bytes, of which an x86 CPU with AVX2 does four in the time of one in fp32.

One instruction multiplies unsigned by signed bytes and adds them in pairs. The sums have 16 bits and wrap around, so
a result is right whenever the whole inner product fits int16. A pair must fit too: `ops.rough` sees to both.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange
from numba.extending import intrinsic
from numpy.typing import NDArray

from seqrec_dist.ops.kernels.jit import Matrix, kernel, part, signed
from seqrec_dist.ops.kernels.vectors import (
    FEATURES,
    IN_ONE_REGISTER,
    LANES,
    VECTOR,
    broadcast,
    call_llvm,
    full,
    largest,
    load,
    store,
    total,
    where_less,
)

AVAILABLE = "+avx2" in FEATURES
# So many keys, one vector of int16, meet so many queries at a time.
PANEL, QUERIES = 2 * LANES, 4

_INSTRUCTION, _BYTES = ("x86.avx512.pmaddubs.w.512", 64) if IN_ONE_REGISTER else ("x86.avx2.pmadd.ub.sw", 32)


@intrinsic
def _add_products(_: Any, sums: Any, keys: Any, queries: Any) -> Any:
    """Takes the bits of three vectors as int16, uint8 and int8, and adds each pair's products to its sum."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def shuffle(a: Any, b: Any, lanes: range) -> Any:
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))

        factors = [builder.bitcast(value, ir.VectorType(ir.IntType(8), 4 * LANES)) for value in values[1:]]
        pairs = []
        for first in range(0, 4 * LANES, _BYTES):
            registers = (shuffle(factor, factor, range(first, first + _BYTES)) for factor in factors)
            pairs.append(call_llvm(builder, _INSTRUCTION, ir.VectorType(ir.IntType(16), _BYTES // 2), *registers))
        products = shuffle(pairs[0], pairs[-1], range(PANEL))
        return builder.bitcast(builder.add(builder.bitcast(values[0], products.type), products), values[0].type)

    return VECTOR(VECTOR, VECTOR, VECTOR), generate


@kernel
def multiply_bytes(queries: Matrix, panels: NDArray[np.float32], out: Matrix) -> None:
    """Writes each query's products with all keys. All three arrays are viewed as fp32, which only carries their bits.

    queries: [a multiple of QUERIES, pairs + 1]. An entry is a pair of int8 twice, and the last one an int16 twice, with
    which the sums start. panels: [keys / PANEL, pairs, PANEL pairs of uint8]. out: [queries, keys] of int16.
    """
    for panel in prange(len(panels)):
        _multiply_panel(queries, panels[panel], out, signed(panel) * LANES)


@part
def _multiply_panel(queries: Matrix, keys: Matrix, out: Matrix, column: int) -> None:
    pairs = len(keys)
    if keys.shape[1] != LANES:  # never, but knowing the width spares each load its check
        return
    for row in range(0, len(queries), QUERIES):
        a, b = broadcast(queries, row, pairs), broadcast(queries, row + 1, pairs)
        c, d = broadcast(queries, row + 2, pairs), broadcast(queries, row + 3, pairs)
        for pair in range(pairs):
            entries = load(keys, pair, 0)
            a = _add_products(a, entries, broadcast(queries, row, pair))
            b = _add_products(b, entries, broadcast(queries, row + 1, pair))
            c = _add_products(c, entries, broadcast(queries, row + 2, pair))
            d = _add_products(d, entries, broadcast(queries, row + 3, pair))
        for below, sums in enumerate((a, b, c, d)):
            store(out, row + below, column, sums)


@kernel
def measure(matrix: Matrix, scales: NDArray[np.float32], lengths: NDArray[np.float32], peaks: Any) -> None:
    """Writes the length and the largest entry of each row of `matrix * scales`."""
    for row in prange(len(matrix)):
        squares = highest = full(0)
        for column in range(0, matrix.shape[1], LANES):
            entries = load(matrix, row, column) * load(scales, 0, column)
            square = entries * entries
            squares, highest = squares + square, where_less(highest, square, square, highest)
        lengths[row], peaks[row] = np.sqrt(total(squares)), np.sqrt(largest(highest))


@kernel
def round_to_bytes(matrix: Matrix, scales: Matrix, row_scales: NDArray[np.float32], offset: int, out: Any) -> None:
    """`out[:rows, :columns] = rint(matrix * scales * row_scales[:, None]) + offset`"""
    for row in prange(len(matrix)):
        _round_row(matrix[row], scales[0], row_scales[row], offset, out[row])


@part
def _round_row(entries: Any, scales: Any, scale: float, offset: int, out: Any) -> None:
    for column in range(len(entries)):
        out[column] = np.int32(np.rint(entries[column] * scales[column] * scale)) + np.int32(offset)
