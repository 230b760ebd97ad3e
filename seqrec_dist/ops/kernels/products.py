"""Products and transposes of matrices so narrow that a library would mostly be arranging them."""

from seqrec_dist.ops.kernels.jit import Matrix, part
from seqrec_dist.ops.kernels.registers import WIDTH, product_block, transpose_block
from seqrec_dist.ops.kernels.vectors import LANES, full, load, total

# Twelve registers of sums keep a CPU's multipliers busy, and leave four for the factors.
_THREE_WIDE, _TWO_WIDE, _ONE_WIDE = product_block(4, 3), product_block(6, 2), product_block(8, 1)


@part
def multiply(out: Matrix, a: Matrix, b: Matrix, start: Matrix) -> None:
    """`out = start + a @ b`. `start` may be `out`, or have no rows. Only `a` may have gaps within its rows."""
    registers = -(-out.shape[1] // WIDTH)
    if registers == 1:
        for row in range(0, len(out), 8):
            _ONE_WIDE(out, a, b, start, row, 0)
        return
    odd = registers % 2
    for row in range(0, odd * len(out), 4):
        _THREE_WIDE(out, a, b, start, row, 0)
    for column in range(odd * 3 * WIDTH, out.shape[1], 2 * WIDTH):
        for row in range(0, len(out), 6):
            _TWO_WIDE(out, a, b, start, row, column)


@part
def transpose(out: Matrix, source: Matrix) -> None:
    """Fills `out`, which is `LANES` wide, from `source.T`. Columns that are left over repeat the last one."""
    if len(out) < WIDTH:
        for row in range(len(out)):
            for column in range(LANES):
                out[row, column] = source[min(column, len(source) - 1), row]
        return
    for row in range(0, len(out), WIDTH):
        for column in range(0, LANES, WIDTH):
            transpose_block(out, source, row, column)


@part
def dot(a: Matrix, row_of_a: int, b: Matrix, row_of_b: int) -> float:
    """The inner product of two rows. Equal rows give equal results, wherever they lie."""
    even = odd = full(0)
    for column in range(0, a.shape[1], 2 * LANES):
        even += load(a, row_of_a, column) * load(b, row_of_b, column)
        odd += load(a, row_of_a, column + LANES) * load(b, row_of_b, column + LANES)
    return total(even + odd)
