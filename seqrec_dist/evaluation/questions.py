"""What is asked about some users' held-out events: which are the targets, and what each is predicted from."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.event_columns import TIMES, TYPES
from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.dataset import Histories, Split

# Each of these reads the user's whole history, and a bot should not decide the mean.
MOST_TARGETS_EACH = 1000


@dataclass(frozen=True)
class Questions:
    """Some targets, user after user.

    owners: each one's index among the users. places: its index in their flat events.
    history: how many of the user's events it is predicted from. through: how many hold no negative for it.
    turns: 0, 1, 2 and so on for a user's lists. types: bit `code - 1` is set for each type that it is a target under.
    """

    owners: Ints
    places: Ints
    history: Ints
    through: Ints
    turns: Ints
    types: NDArray[np.uint64]

    def __len__(self) -> int:
        return len(self.owners)

    def take(self, some: slice | NDArray[np.bool_]) -> Self:
        return type(self)(*(values[some] for values in vars(self).values()))


def ask(stored: Histories, split: Split, targets: str) -> Questions:
    """The questions of a split, for `targets` as in `eval.targets`."""
    starts, stops = stored.period(split)
    found = stored.targets(starts, stops)
    if targets == "all":
        return _all_at_once(stored, found, starts, stops)
    found = found.cut(0, np.minimum(found.lengths, 1 if targets == "first" else MOST_TARGETS_EACH))
    history = found.values - stored.items.offsets[found.owners]
    return Questions(found.owners, found.values, history, history + 1, found.places, _type_bits(stored, found.values))


def ask_since(stored: Histories, since: int) -> Questions:
    """The held-out targets from a time in seconds on, each from the user's training events before that time."""
    events = stored.items
    earlier = events.count(events.columns[TIMES] < since)
    starts = np.where(earlier > 0, np.maximum(earlier, stored.train_events), events.lengths)
    found = stored.targets(starts, events.lengths)
    return _all_at_once(stored, found, np.minimum(earlier, stored.train_events), events.lengths)


def _all_at_once(stored: Histories, found: Ragged, history: Ints, through: Ints) -> Questions:
    """A question for each distinct item among a user's targets, all from the same `history`."""
    pairs = found.owners << 32 | stored.items.values[found.values].astype(np.uint32)
    _, firsts, which = np.unique(pairs, return_index=True, return_inverse=True)
    owners, types = found.owners[firsts], np.zeros(len(firsts), np.uint64)
    np.bitwise_or.at(types, which, _type_bits(stored, found.values))
    return Questions(owners, found.values[firsts], history[owners], through[owners], 0 * owners, types)


def _type_bits(stored: Histories, places: Ints) -> NDArray[np.uint64]:
    if TYPES not in stored.items.columns:
        return np.zeros(len(places), np.uint64)
    codes = stored.items.columns[TYPES][places]
    return (codes > 0).astype(np.uint64) << (codes - 1).clip(0).astype(np.uint64)
