"""Ranks by `base + weights @ matrix`, where both factors are sparse and all numbers are whole. It runs on the host.

The plain twin is that product, with a score for every user and item. This takes time only for the entries it adds.
"""

import numpy as np

from seqrec_dist.core.ragged import Ints, Ragged

_TASKS = 4


def count_lifted(offsets: Ints, terms: Ints, entries: Ints, base: Ints, bars: Ints, asked: Ragged) -> tuple[Ints, Ints]:
    """How many items the product lifts from below each user's bar to it or higher, and what it adds to those `asked`.

    entries: [some, 2], an item and a value that is not negative, row after row of the matrix.
    terms: [some, 3], where a row starts and stops in `entries`, and its weight. `offsets` divides them among the users.
    """
    from seqrec_dist.ops.kernels import sparse_ranks

    given = (offsets, terms, entries, base, bars, asked.offsets, asked.values)
    found = np.empty(len(bars), np.int64), np.empty(len(asked.values), np.int64)
    scratch = np.zeros((_TASKS, len(base)), np.int64)
    sparse_ranks.count_lifted(*(np.ascontiguousarray(array, np.int64) for array in given), scratch, *found)
    return found
