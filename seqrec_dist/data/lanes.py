"""Which sequences each step reads, as a function of the seed and the step alone.

Each epoch, the row groups are shuffled and their sequences cut into equal lanes. Every step takes an equal share of
every lane, and a worker reads only its own lanes, so the global batch is the same for any number of workers.
"""

from collections.abc import Iterator

import numpy as np

from seqrec_dist import randomness
from seqrec_dist.data.sequences import Loaded, Sequences
from seqrec_dist.jagged import Ints, offsets_of, ranges

# About how many events, over all lanes, are in memory and shuffled at a time.
STRETCH_EVENTS = 4_000_000


class Lanes:
    def __init__(
        self, sequences: Sequences, lanes: int, batch_size: int, seed: int, rank: int = 0, workers: int = 1
    ) -> None:
        self._sequences, self._seed, self._lanes = sequences, seed, lanes
        count = int(sequences.group_starts[-1])
        self.steps = -(-count // batch_size)
        self._stretch_steps = max(STRETCH_EVENTS * self.steps // sequences.events, 1)
        self._mine = np.arange(rank * lanes // workers, (rank + 1) * lanes // workers)
        self._starts = self._mine * count // lanes
        self._sizes = (self._mine + 1) * count // lanes - self._starts

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Loaded]:
        """This worker's share of each step of an epoch, from `first_step` on."""
        bounds = self._sequences.group_starts
        order = np.argsort(randomness.bits(randomness.key(self._seed, "groups", epoch), np.arange(len(bounds) - 1)))
        dealt = offsets_of(np.diff(bounds)[order])

        for start in range(first_step - first_step % self._stretch_steps, self.steps, self._stretch_steps):
            steps = np.arange(start, min(start + self._stretch_steps, self.steps) + 1)
            places, offsets = self._stretch(epoch, steps)
            group = np.searchsorted(dealt, places, side="right") - 1
            loaded = self._sequences.load(bounds[order[group]] + places - dealt[group])
            for index in range(max(first_step - start, 0), len(steps) - 1):
                yield loaded.between(offsets[index], offsets[index + 1])

    def _stretch(self, epoch: int, steps: Ints) -> tuple[Ints, Ints]:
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
