"""Which users each step reads, as a function of the seed and the step alone.

Each epoch, the row groups are shuffled and their rows cut into equal lanes. Every step takes an equal share of
every lane, and a worker reads only its own lanes, so the global batch is the same for any number of workers.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from seqrec_dist import randomness
from seqrec_dist.data.dataset import Reader
from seqrec_dist.jagged import Ints, Jagged, offsets_of, ranges

# About how many events, over all lanes, are in memory and shuffled at a time.
WINDOW_EVENTS = 4_000_000


@dataclass(frozen=True)
class Share:
    """One worker's users in one step, with all their training events."""

    users: Ints
    events: Jagged


class Lanes:
    def __init__(self, reader: Reader, lanes: int, batch_size: int, seed: int, rank: int = 0, workers: int = 1) -> None:
        self._reader, self._seed, self._lanes = reader, seed, lanes
        users = len(reader)
        self.steps = -(-users // batch_size)
        events = sum(part.events for part in reader.parts)
        self._window_steps = max(WINDOW_EVENTS * self.steps // events, 1)
        self._mine = np.arange(rank * lanes // workers, (rank + 1) * lanes // workers)
        self._starts = self._mine * users // lanes
        self._sizes = (self._mine + 1) * users // lanes - self._starts

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Share]:
        """This worker's share of each step of an epoch, from `first_step` on."""
        bounds = self._reader.group_starts
        order = np.argsort(randomness.bits(randomness.key(self._seed, "groups", epoch), np.arange(len(bounds) - 1)))
        dealt = offsets_of(np.diff(bounds)[order])

        for start in range(first_step - first_step % self._window_steps, self.steps, self._window_steps):
            steps = np.arange(start, min(start + self._window_steps, self.steps) + 1)
            places, offsets = self._window(epoch, steps)
            group = np.searchsorted(dealt, places, side="right") - 1
            users = bounds[order[group]] + places - dealt[group]
            histories = self._reader.take(users)
            events = histories.items.cut(0, histories.train_events)
            for index in range(max(first_step - start, 0), len(steps) - 1):
                low, high = offsets[index], offsets[index + 1]
                yield Share(users[low:high], events.lists(low, high))

    def _window(self, epoch: int, steps: Ints) -> tuple[Ints, Ints]:
        """The places in the epoch's order that these steps take, step after step, and each step's offset."""
        # Lanes round up at different steps, which keeps the global batch close to its size.
        phase = self._mine * self.steps // self._lanes
        taken = (steps[:, None] * self._sizes + phase) // self.steps  # [steps + 1, lanes]
        sizes = taken[-1] - taken[0]
        places = ranges(self._starts + taken[0], sizes)
        noise = randomness.bits(randomness.key(self._seed, "rows", epoch), places)
        shuffled = places[np.lexsort((noise, np.repeat(self._mine, sizes)))]

        counts = np.diff(taken, axis=0)
        first = offsets_of(sizes)[:-1] + taken[:-1] - taken[0]
        return shuffled[ranges(first.ravel(), counts.ravel())], offsets_of(counts.sum(axis=1))
