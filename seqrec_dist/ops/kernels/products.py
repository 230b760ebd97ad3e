"""Products and transposes of matrices so small that calling a library would take longer than the work."""

from seqrec_dist.ops.kernels.jit import Matrix, part
from seqrec_dist.ops.kernels.vectors import IN_ONE_REGISTER, LANES, broadcast, full, load, load_column, store, total

# Eight registers of sums keep a CPU's multipliers busy.
_ROWS = 8 if IN_ONE_REGISTER else 4


@part
def multiply(out: Matrix, a: Matrix, b: Matrix, add: bool) -> None:
    """`out = a @ b`, or with `add` `out += a @ b`. The sums of `_ROWS` rows stay in registers."""
    last = len(a) - 1
    for column in range(0, out.shape[1], LANES):
        for row in range(0, len(a), _ROWS):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = full(0)
            for inner in range(a.shape[1]):
                factor = load(b, inner, column)
                s0 += broadcast(a, row, inner) * factor
                s1 += broadcast(a, min(row + 1, last), inner) * factor
                s2 += broadcast(a, min(row + 2, last), inner) * factor
                s3 += broadcast(a, min(row + 3, last), inner) * factor
                if _ROWS > 4:
                    s4 += broadcast(a, min(row + 4, last), inner) * factor
                    s5 += broadcast(a, min(row + 5, last), inner) * factor
                    s6 += broadcast(a, min(row + 6, last), inner) * factor
                    s7 += broadcast(a, min(row + 7, last), inner) * factor
            for below, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                if below < _ROWS and row + below <= last:
                    store(out, row + below, column, sums + load(out, row + below, column) if add else sums)


@part
def transpose(out: Matrix, source: Matrix) -> None:
    """Fills `out` from `source.T`, with zeros where its rows are longer than that."""
    for row in range(len(out)):
        for column in range(0, out.shape[1], LANES):
            store(out, row, column, load_column(source, column, row))


@part
def dot(a: Matrix, row_of_a: int, b: Matrix, row_of_b: int) -> float:
    """The inner product of two rows. Equal rows give equal results, wherever they lie."""
    even = odd = full(0)
    for column in range(0, a.shape[1], 2 * LANES):
        even += load(a, row_of_a, column) * load(b, row_of_b, column)
        odd += load(a, row_of_a, column + LANES) * load(b, row_of_b, column + LANES)
    return total(even + odd)
