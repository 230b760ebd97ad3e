"""A log whose next item follows from the previous ones, while all items are about equally popular."""

import numpy as np
import pyarrow as pa

from seqrec_dist.core import randomness
from seqrec_dist.core.ragged import ranges


def synthetic_log(users: int = 2000, items: int = 400, mean_length: int = 14, seed: int = 0) -> pa.Table:
    """A log of random walks.

    Each item has three successors. A user moves to one of them, or one time in five to any item.
    """
    lengths = 3 + randomness.below(2 * mean_length - 5, randomness.derive_seed(seed, "lengths"), np.arange(users))
    successors = np.argsort(
        randomness.bits(randomness.derive_seed(seed, "graph"), np.arange(3 * items).reshape(3, items))
    )
    walks = np.zeros((lengths.max(), users), np.int64)
    for time in range(len(walks)):
        anywhere = randomness.below(items, randomness.derive_seed(seed, "jump", time), np.arange(users))
        choice = randomness.below(15, randomness.derive_seed(seed, "choice", time), np.arange(users))
        follows = (choice < 12) & (time > 0)
        walks[time] = np.where(follows, successors[choice % 3, walks[time - 1]], anywhere)
    user, times = np.repeat(np.arange(users), lengths), ranges(np.zeros(users, np.int64), lengths)
    return pa.table({"user_id": user, "item_id": walks[times, user], "timestamp": 1_700_000_000 + 3600 * times})
