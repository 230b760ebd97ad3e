"""One set of negatives for a whole global batch. Every worker draws the same."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core import randomness
from seqrec_dist.core.ragged import Ints, offsets_of
from seqrec_dist.data.catalog import Catalog
from seqrec_dist.distributed.group import Group
from seqrec_dist.objectives.losses import HIDDEN
from seqrec_dist.objectives.settings import LossSettings


@dataclass(frozen=True)
class SharedNegatives:
    """Sorted `items`, and what is added to their scores. An item's repeats are hidden."""

    items: Ints
    log_q_correction: NDArray[np.float32]

    def hits(self, targets: Ints) -> Ints:
        """Where each target is among the items, or -1."""
        places = np.searchsorted(self.items, targets).clip(max=len(self.items) - 1)
        return np.where(self.items[places] == targets, places, -1)


class SharedSampler:
    def __init__(self, settings: LossSettings, catalog: Catalog, group: Group) -> None:
        assert settings.negatives is not None
        self._kind = settings.sampling
        self._num_items = catalog.size
        self._group = group
        self._uniform = {"shared": settings.negatives, "mixed": settings.negatives // 2}.get(self._kind, 0)
        self._by_events = settings.negatives - self._uniform
        self._corrects = settings.logq and settings.name == "sampled_softmax"
        # The training events of all items before each, and last their total.
        self._cumulative_counts = offsets_of(catalog.train_counts()) if self._by_events else None

    def draw(self, targets: Ints, seed: int) -> SharedNegatives:
        """The negatives of a step in which this worker has these `targets`. All workers call this together."""
        # Drawing without repeats takes a shuffle, which is cheap just where repeats would be common.
        if self._num_items <= 16 * self._uniform:
            items = np.argsort(randomness.bits(seed, np.arange(self._num_items)))[: self._uniform]
            missed = 1 - len(items) / self._num_items
        else:
            items = randomness.below(self._num_items, seed, np.arange(self._uniform))
            missed = (1 - 1 / self._num_items) ** self._uniform
        items, chances = np.sort(items), np.full(len(items), 1 - missed)

        if (counts := self._cumulative_counts) is not None:
            seed, draws = randomness.derive_seed(seed, "by events"), np.arange(self._by_events)
            if self._kind == "popularity":
                popular = np.searchsorted(counts, randomness.below(counts[-1], seed, draws), "right") - 1
                tries = self._by_events
            else:
                batch = np.sort(np.concatenate(self._group.gather(targets)))
                popular = batch[np.argsort(randomness.bits(seed, np.arange(len(batch))))[draws % len(batch)]]
                tries = min(self._by_events, len(batch))
            items = np.sort(np.concatenate([items, popular]))
            shares = (counts[items + 1] - counts[items]) / counts[-1]
            chances = 1 - missed * (1 - shares) ** tries

        # Each negative stands for 1 / chance items, which makes the sum over them an estimate of the catalog's.
        correction = -np.log(chances, dtype=np.float32) if self._corrects else np.zeros(len(items), np.float32)
        correction[1:][items[1:] == items[:-1]] = HIDDEN
        return SharedNegatives(items, correction)
