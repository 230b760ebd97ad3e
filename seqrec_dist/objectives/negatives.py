"""Negative samplers. Each draw is keyed by what it is for, so no result depends on the number of workers."""

import numpy as np

from seqrec_dist.core import randomness
from seqrec_dist.core.ragged import Ints, Ragged, ranges
from seqrec_dist.data.loading.sequences import SequenceBatch


def per_position(sequences: SequenceBatch, count: int, num_items: int, seed: int) -> Ints:
    """[targets, count] uniform draws from the items outside each user's training events.

    A user who has seen everything draws from the whole catalog.
    """
    seen, targets = sequences.seen(), sequences.events.lengths - 1
    users = np.repeat(sequences.users, targets)[:, None]
    streams = np.repeat(randomness.bits(seed, sequences.numbers), targets)[:, None]
    counters = ranges(np.zeros_like(targets), targets)[:, None] * count + np.arange(count)
    unseen = num_items - seen.lengths[users]
    draws = randomness.below(np.where(unseen, unseen, num_items), streams, counters)
    return np.where(unseen, seen.nth_absent(users, draws), draws)


def distinct_unseen(seen: Ragged, users: Ints, count: int, num_items: int, seed: int) -> Ints:
    """[users, count] distinct items outside each user's `distinct` list. -1 fills up where too few exist."""
    unseen = num_items - seen.lengths
    streams = randomness.bits(seed, users)[:, None]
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


def popular_unseen(seen: Ragged, users: Ints, count: int, cumulative_counts: Ints, seed: int) -> Ints:
    """Like `distinct_unseen`, but each next item is drawn in proportion to its training events among those left."""
    streams, rows = randomness.bits(seed, users)[:, None], np.arange(len(users))[:, None]
    events = randomness.below(cumulative_counts[-1], streams, np.arange(3 * count))
    draws = np.searchsorted(cumulative_counts, events, side="right") - 1
    first = np.zeros(draws.size, bool)
    first[np.unique(rows << 32 | draws, return_index=True)[1]] = True
    usable = first.reshape(draws.shape) & ~np.isin(rows << 32 | draws, seen.owners << 32 | seen.values)
    picks = np.take_along_axis(np.where(usable, draws, -1), np.argsort(~usable, axis=1, kind="stable")[:, :count], 1)

    # Where too few draws were new, the rest are the winners of a race between exponential clocks, one per item.
    for row in np.flatnonzero(picks[:, -1] < 0).tolist():
        weights, found = np.diff(cumulative_counts), int(usable[row].sum())
        weights[picks[row, :found]] = weights[seen.lists(row, row + 1).values] = 0
        left = np.flatnonzero(weights)
        clocks = -np.log1p(-randomness.below(2**53, streams[row], 3 * count + left) / 2**53) / weights[left]
        winners = left[np.argsort(clocks)[: count - found]]
        picks[row, found : found + len(winners)] = winners
    return picks
