"""Negative samplers. Each draw is keyed by what it is for, so no result depends on the number of workers."""

import numpy as np

from seqrec_dist import randomness
from seqrec_dist.data.sequences import Loaded
from seqrec_dist.jagged import Ints, Jagged, ranges


def per_position(sequences: Loaded, count: int, catalog: int, key: int) -> Ints:
    """[targets, count] uniform draws from the items outside each user's training events.

    A user who has seen everything draws from the whole catalog.
    """
    seen, targets = sequences.seen(), sequences.events.lengths - 1
    users = np.repeat(sequences.users, targets)[:, None]
    streams = np.repeat(randomness.bits(key, sequences.numbers), targets)[:, None]
    counters = ranges(np.zeros_like(targets), targets)[:, None] * count + np.arange(count)
    unseen = catalog - seen.lengths[users]
    draws = randomness.below(np.where(unseen, unseen, catalog), streams, counters)
    return np.where(unseen, seen.nth_absent(users, draws), draws)


def shared(count: int, catalog: int, key: int) -> Ints:
    """[count] uniform draws for a whole batch, or each item once if the catalog is no larger than that."""
    return np.arange(catalog) if catalog <= count else randomness.below(catalog, key, np.arange(count))


def distinct_unseen(seen: Jagged, users: Ints, count: int, catalog: int, key: int) -> Ints:
    """[users, count] distinct items outside each user's `distinct` list. -1 fills up where too few exist."""
    unseen = catalog - seen.lengths
    streams = randomness.bits(key, users)[:, None]
    picks = np.full((len(users), count), -1)

    # Where few items are left, redrawing repeats would take long, and shuffling all of them is cheap.
    few = np.flatnonzero(unseen < 2 * count)
    choices = np.arange(2 * count)
    order = np.where(choices < unseen[few, None], randomness.bits(streams[few], choices), np.iinfo(np.uint64).max)
    picks[few] = np.argsort(order, axis=1)[:, :count]

    pending = np.flatnonzero(unseen >= 2 * count)
    draws = randomness.below(unseen[pending, None], streams[pending], np.arange(count))
    attempt = 0
    while len(pending):
        draws.sort(axis=1)
        repeated = draws[:, 1:] == draws[:, :-1]
        again = repeated.any(axis=1)
        picks[pending[~again]] = draws[~again]
        pending, draws, attempt = pending[again], draws[again], attempt + 1
        row, column = np.nonzero(repeated[again])
        draws[row, column] = randomness.below(unseen[pending[row]], streams[pending[row], 0], attempt * count + column)

    return np.where(picks < unseen[:, None], seen.nth_absent(np.arange(len(users))[:, None], picks), -1)
