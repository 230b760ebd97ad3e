"""Which sequences each step reads, as a function of the seed and the step alone.

Each epoch, the row groups are shuffled and their sequences cut into equal lanes. Every step takes an equal share of
every lane, and a worker reads only its own lanes, so the global batch is the same for any number of workers.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import pairwise

import numpy as np

from seqrec_dist.core import randomness
from seqrec_dist.core.ragged import Ints, offsets_of, ranges
from seqrec_dist.data.loading.prefetch import prefetch
from seqrec_dist.data.loading.sequences import SequenceBatch, Sequences

# About how many events, over all lanes, are in memory and shuffled at a time.
STRETCH_EVENTS = 4_000_000
# Multiples of these fill the unit interval evenly, alone and together.
_EVEN_STEPS = (2**0.5 - 1, (5**0.5 - 1) / 2)
_JITTER = 0.3


class Lanes:
    def __init__(
        self, sequences: Sequences, lanes: int, batch_size: int, seed: int, rank: int = 0, workers: int = 1
    ) -> None:
        self._sequences = sequences
        self._seed = seed
        self._lanes = lanes
        count = int(sequences.group_starts[-1])
        self.steps = -(-count // batch_size)
        self._stretch_steps = max(STRETCH_EVENTS * self.steps // sequences.events, 1)
        self._mine = np.arange(rank * lanes // workers, (rank + 1) * lanes // workers)
        self._starts = self._mine * count // lanes
        self._sizes = (self._mine + 1) * count // lanes - self._starts

    def epoch(self, epoch: int, first_step: int = 0) -> Generator[SequenceBatch, None, None]:
        """This worker's share of each step of an epoch, from `first_step` on. The next stretch is read meanwhile."""
        with closing(prefetch(self._stretches(epoch, first_step))) as stretches:
            for loaded, offsets in stretches:
                for start, stop in pairwise(offsets.tolist()):
                    yield loaded.between(start, stop)

    def _stretches(self, epoch: int, first_step: int) -> Iterator[tuple[SequenceBatch, Ints]]:
        bounds = self._sequences.group_starts
        order = np.argsort(
            randomness.bits(randomness.derive_seed(self._seed, "groups", epoch), np.arange(len(bounds) - 1))
        )
        dealt = offsets_of(np.diff(bounds)[order])

        for start in range(first_step - first_step % self._stretch_steps, self.steps, self._stretch_steps):
            steps = np.arange(start, min(start + self._stretch_steps, self.steps) + 1)
            # Lanes round up at different steps, which keeps the global batch close to its size.
            taken = (steps[:, None] * self._sizes + self._mine * self.steps // self._lanes) // self.steps
            places = ranges(self._starts + taken[0], taken[-1] - taken[0])
            group = np.searchsorted(dealt, places, side="right") - 1
            loaded = self._sequences.load(bounds[order[group]] + places - dealt[group])
            shuffled, offsets = self._deal(epoch, places, loaded.events.lengths, taken)
            yield loaded.take(shuffled), offsets[max(first_step - start, 0) :]

    def _deal(self, epoch: int, places: Ints, lengths: Ints, taken: Ints) -> tuple[Ints, Ints]:
        """The order in which a stretch's steps take its `places`, and each step's offset. taken: [steps + 1, lanes].

        Turn `t` of lane `l` takes the sequence whose length ranks in the lane as `frac(a·t + b·l)` does. Neighbouring
        turns and lanes so get an even mix of long and short ones, and workers about the same number of targets.
        """
        sizes, seed = taken[-1] - taken[0], randomness.derive_seed(self._seed, "rows", epoch)
        lanes, turns = np.repeat(self._mine, sizes), ranges(taken[0], sizes)
        quantiles = (turns * _EVEN_STEPS[0] + lanes * _EVEN_STEPS[1] + seed / 2**63) % 1
        # A jitter keeps the same sequences from meeting in every epoch.
        jittered = np.log(lengths) + _JITTER * randomness.bits(seed, places) / 2**64
        shuffled = np.empty(len(places), np.int64)
        shuffled[np.lexsort((quantiles, lanes))] = np.lexsort((jittered, lanes))

        counts = np.diff(taken, axis=0)
        first = offsets_of(sizes)[:-1] + taken[:-1] - taken[0]
        return shuffled[ranges(first.ravel(), counts.ravel())], offsets_of(counts.sum(axis=1))
