"""Blocks of a product and of a transpose that fit a CPU's registers, written out as LLVM instructions.

Python's loops here run when a kernel is compiled, so each block is straight code. No index is checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from seqrec_dist.ops.kernels.vectors import IN_ONE_REGISTER, call_llvm, first_lanes, repeat

# The fp32 numbers in a register.
WIDTH = 16 if IN_ONE_REGISTER else 8
_REGISTER = ir.VectorType(ir.FloatType(), WIDTH)
_INT, _INDEX = ir.IntType(32), ir.IntType(64)


class _Matrix:
    """Emits a matrix's loads and stores. With `masked` these end with the row, which is slow without AVX-512."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any, masked: bool = False) -> None:
        self._builder, self._array = builder, context.make_array(kind)(context, builder, value)
        self._context, self._kind = context, kind
        self.rows, self.columns = cgutils.unpack_tuple(builder, self._array.shape)
        self._mask = first_lanes(builder, self.columns, WIDTH) if masked else None

    def entry(self, row: Any, column: Any) -> Any:
        return cgutils.get_item_pointer(self._context, self._builder, self._kind, self._array, [row, column])

    def load(self, row: Any, column: Any) -> Any:
        pointer = self._builder.bitcast(self.entry(row, column), _REGISTER.as_pointer())
        if self._mask is None:
            return self._builder.load(pointer, align=4)
        arguments = pointer, _INT(4), self._mask, _REGISTER(None)
        return call_llvm(self._builder, f"masked.load.v{WIDTH}f32.p0", _REGISTER, *arguments)

    def store(self, row: Any, column: Any, value: Any) -> None:
        pointer = self._builder.bitcast(self.entry(row, column), _REGISTER.as_pointer())
        if self._mask is None:
            self._builder.store(value, pointer, align=4)
        else:
            call_llvm(self._builder, f"masked.store.v{WIDTH}f32.p0", ir.VoidType(), value, pointer, _INT(4), self._mask)


def _places(builder: Any, first: Any, count: int, step: int, size: Any) -> list[Any]:
    """Where `count` pieces of `step` entries start. One that would end past `size` moves back, over its neighbour."""
    last = builder.sub(size, _INDEX(step))
    places = (builder.add(first, _INDEX(index * step)) for index in range(count))
    return [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]


def product_block(height: int, registers: int) -> Any:
    """`block(out, a, b, start, row, column)` writes `start + a @ b` into this much of `out`, from that entry on.

    `start` may be `out`, or have no rows. A block of one register is for a matrix that is no wider.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        narrow = registers == 1
        out, a, b, start = (_Matrix(context, builder, *each, narrow) for each in zip(signature.args, values[:4]))  # noqa: B905
        rows = _places(builder, values[4], height, 1, out.rows)
        columns = [values[5]] if narrow else _places(builder, values[5], registers, WIDTH, out.columns)
        sums = [[cgutils.alloca_once_value(builder, _REGISTER(None)) for _ in columns] for _ in rows]
        each_sum = [
            (row, *pair) for row, own in zip(rows, sums, strict=True) for pair in zip(columns, own, strict=True)
        ]
        with builder.if_then(builder.icmp_signed(">", start.rows, _INDEX(0))):
            for row, column, total in each_sum:
                builder.store(start.load(row, column), total)
        with cgutils.for_range(builder, a.columns) as loop:
            factors = [b.load(loop.index, column) for column in columns]
            for row, own in zip(rows, sums, strict=True):
                entry = repeat(builder, builder.load(a.entry(row, loop.index)), WIDTH)
                for factor, total in zip(factors, own, strict=True):
                    terms = entry, factor, builder.load(total)
                    builder.store(call_llvm(builder, f"fmuladd.v{WIDTH}f32", _REGISTER, *terms), total)
        for row, column, total in each_sum:
            out.store(row, column, builder.load(total))

    return intrinsic(
        lambda _, out, a, b, start, row, column: (types.void(out, a, b, start, types.intp, types.intp), generate)
    )


@intrinsic
def transpose_block(_: Any, out: Any, source: Any, row: Any, column: Any) -> Any:
    """Writes a square of `WIDTH` from `source.T` into `out`, from that entry on. `out` has at least as many rows.

    Past its end, `source` repeats its last row.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, source = (_Matrix(context, builder, signature.args[index], values[index]) for index in range(2))
        (top,) = _places(builder, values[2], 1, WIDTH, out.rows)
        square = [source.load(place, top) for place in _places(builder, values[3], WIDTH, 1, source.rows)]
        for step in (2**power for power in range(WIDTH.bit_length() - 1)):
            # Within each square of twice this size, the two corners off the diagonal change places.
            upper = [WIDTH + lane - step if lane & step else lane for lane in range(WIDTH)]
            for index in (index for index in range(WIDTH) if not index & step):
                pair = square[index], square[index + step]
                for below in (0, step):
                    order = ir.VectorType(_INT, WIDTH)([lane + below for lane in upper])
                    square[index + below] = builder.shuffle_vector(*pair, order)
        for index, line in enumerate(square):
            out.store(builder.add(top, _INDEX(index)), values[3], line)

    return types.void(out, source, types.intp, types.intp), generate
