"""The sequences that train: each user's latest events, or with windows all of them, `max_len` targets at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from seqrec_dist.core.ragged import Ints, Ragged, offsets_of
from seqrec_dist.data.dataset import Reader


@dataclass(frozen=True)
class SequenceBatch:
    """Some sequences, by their `numbers`. In `events`, each event but the first is a target.

    `seen()` lists the distinct training items of the users that were loaded together, and `users` indexes it. It is
    worked out once for all of them, so that a step costs no more for a user with a million events.
    """

    numbers: Ints
    events: Ragged
    users: Ints
    seen: Callable[[], Ragged]

    def take(self, order: Ints) -> Self:
        return type(self)(self.numbers[order], self.events.take(order), self.users[order], self.seen)

    def between(self, start: int, stop: int) -> Self:
        return type(self)(self.numbers[start:stop], self.events.lists(start, stop), self.users[start:stop], self.seen)


class Sequences:
    """A dataset's training sequences, numbered user after user, and a user's newest first."""

    def __init__(self, reader: Reader, max_len: int, windows: bool) -> None:
        self._reader = reader
        self._max_len = max_len
        self.events = sum(part.events for part in reader.parts)
        # Each user's first sequence.
        self._firsts: Ints | None = None
        self.group_starts = reader.group_starts
        if windows:
            self._firsts = offsets_of(np.concatenate([(events - 2) // max_len + 1 for events in reader.train_events()]))
            self.group_starts = self._firsts[reader.group_starts]

    def load(self, numbers: Ints) -> SequenceBatch:
        owners, newer = numbers, np.zeros_like(numbers)
        if self._firsts is not None:
            owners = np.searchsorted(self._firsts, numbers, side="right") - 1
            newer = numbers - self._firsts[owners]
        distinct, users = np.unique(owners, return_inverse=True)
        histories = self._reader.take(distinct)
        stops = histories.train_events[users] - newer * self._max_len
        lengths = np.minimum(stops, self._max_len + 1)
        events = histories.items.spans(histories.items.offsets[users] + stops - lengths, lengths)
        seen = cache(lambda: histories.items.cut(0, histories.train_events).distinct())
        return SequenceBatch(numbers, events, users, seen)
