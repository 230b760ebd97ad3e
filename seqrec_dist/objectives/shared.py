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
class Drawn:
    """Sorted `items`, and the `offsets` that are added to their scores. An item's repeats are hidden."""

    items: Ints
    offsets: NDArray[np.float32]

    def hits(self, targets: Ints) -> Ints:
        """Where each target is among the items, or -1."""
        places = np.searchsorted(self.items, targets).clip(max=len(self.items) - 1)
        return np.where(self.items[places] == targets, places, -1)


class SharedSampler:
    def __init__(self, settings: LossSettings, catalog: Catalog, group: Group) -> None:
        assert settings.negatives is not None
        self._kind, self._catalog, self._group = settings.sampling, catalog.size, group
        self._uniform = {"shared": settings.negatives, "mixed": settings.negatives // 2}.get(self._kind, 0)
        self._by_events = settings.negatives - self._uniform
        self._corrects = settings.logq and settings.name == "sampled_softmax"
        # Where each item's training events start, if all events were lined up by item.
        self._events = offsets_of(catalog.train_counts()) if self._by_events else None

    def draw(self, targets: Ints, seed: int) -> Drawn:
        """`targets` are this worker's. All workers call this together."""
        # Drawing without repeats takes a shuffle, which is cheap just where repeats would be common.
        if self._catalog <= 16 * self._uniform:
            items = np.argsort(randomness.bits(seed, np.arange(self._catalog)))[: self._uniform]
            missed = 1 - len(items) / self._catalog
        else:
            items = randomness.below(self._catalog, seed, np.arange(self._uniform))
            missed = (1 - 1 / self._catalog) ** self._uniform
        items, chances = np.sort(items), np.full(len(items), 1 - missed)

        if self._events is not None:
            seed, draws = randomness.derive_seed(seed, "by events"), np.arange(self._by_events)
            if self._kind == "popularity":
                popular = np.searchsorted(self._events, randomness.below(self._events[-1], seed, draws), "right") - 1
                tries = self._by_events
            else:
                batch = np.sort(np.concatenate(self._group.gather(targets)))
                popular = batch[np.argsort(randomness.bits(seed, np.arange(len(batch))))[draws % len(batch)]]
                tries = min(self._by_events, len(batch))
            items = np.sort(np.concatenate([items, popular]))
            shares = (self._events[items + 1] - self._events[items]) / self._events[-1]
            chances = 1 - missed * (1 - shares) ** tries

        # Each negative stands for 1 / chance items, which makes the sum over them an estimate of the catalog's.
        offsets = -np.log(chances, dtype=np.float32) if self._corrects else np.zeros(len(items), np.float32)
        offsets[1:][items[1:] == items[:-1]] = HIDDEN
        return Drawn(items, offsets)
