"""Adds up rows of a sparse matrix for each user, and counts the items that then score at least as high as a bar."""

import numpy as np
from numba import prange

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.kernels.jit import kernel, part


@kernel
def count_lifted(
    offsets: Ints,
    terms: Ints,
    entries: Ints,
    base: Ints,
    bars: Ints,
    asked_offsets: Ints,
    asked: Ints,
    scratch: Ints,
    lifted: Ints,
    lifts: Ints,
) -> None:
    """`ops.sparse_ranks` defines the arguments. `scratch` has a row of zeros for each task, and is left so."""
    for task in prange(len(scratch)):
        sums = scratch[task]
        for user in range(np.int64(task), len(bars), len(scratch)):
            own = terms[offsets[user] : offsets[user + 1]]
            _add(sums, own, entries)
            for place in range(asked_offsets[user], asked_offsets[user + 1]):
                lifts[place] = sums[asked[place]]
            lifted[user] = _count_and_clear(sums, own, entries, base, bars[user])


@part
def _add(sums: Ints, terms: Ints, entries: Ints) -> None:
    for term in range(len(terms)):
        for entry in range(terms[term, 0], terms[term, 1]):
            sums[entries[entry, 0]] += terms[term, 2] * entries[entry, 1]


@part
def _count_and_clear(sums: Ints, terms: Ints, entries: Ints, base: Ints, bar: int) -> int:
    """An item that comes up again has been cleared by then, and so counts once."""
    count = 0
    for term in range(len(terms)):
        for entry in range(terms[term, 0], terms[term, 1]):
            item = entries[entry, 0]
            count += (base[item] < bar) & (bar <= base[item] + sums[item])
            sums[item] = 0
    return count
