"""From a worker's share of users to the batch that a step runs on."""

from collections.abc import Iterator

import numpy as np
import torch

from seqrec_dist import randomness
from seqrec_dist.batch import Batch, MicroBatch, pack
from seqrec_dist.collectives import Group
from seqrec_dist.data.dataset import Dataset, Reader
from seqrec_dist.data.lanes import Lanes
from seqrec_dist.data.sequences import Loaded, Sequences
from seqrec_dist.jagged import Ints
from seqrec_dist.objectives import negatives
from seqrec_dist.training.settings import WorkerSettings


class Batches:
    def __init__(self, dataset: Dataset, settings: WorkerSettings, group: Group) -> None:
        train = settings.train
        assert train.lanes is not None
        assert settings.loss.negatives is not None
        self._settings, self._negatives, self._catalog = settings, settings.loss.negatives, dataset.manifest.items
        sequences = Sequences(Reader(dataset, "train"), settings.model.max_len, train.windows)
        self._lanes = Lanes(sequences, train.lanes, train.batch_size, settings.run.seed, group.rank, group.size)
        self.steps_per_epoch = self._lanes.steps

    def between(self, first: int, stop: int) -> Iterator[Batch]:
        """This worker's batches for the run's steps from `first` to `stop`, all of one epoch."""
        epoch, within = divmod(first, self.steps_per_epoch)
        for step, share in zip(range(first, stop), self._lanes.epoch(epoch, within), strict=False):
            yield self._batch(share, step)

    def _batch(self, share: Loaded, step: int) -> Batch:
        events, max_len = share.events, self._settings.model.max_len
        inputs, positives = events.cut(0, events.lengths - 1), events.cut(1, events.lengths)
        key = randomness.key(self._settings.run.seed, "negatives", step)
        if self._settings.loss.sampling == "shared":
            drawn = negatives.shared(self._negatives, self._catalog, key)
        else:
            drawn = negatives.per_position(share, self._negatives, self._catalog, key)
        items, (input_rows, positive_rows, negative_rows) = _deduplicate(inputs.values, positives.values, drawn)

        parts = []
        passes = self._settings.train.accumulation
        for index in range(passes):
            start, stop = index * len(inputs) // passes, (index + 1) * len(inputs) // passes
            targets = slice(inputs.offsets[start], inputs.offsets[stop])
            packing = pack(inputs.lengths[start:stop], max_len)
            own_negatives = negative_rows if drawn.ndim == 1 else negative_rows[targets]
            parts.append(MicroBatch(packing, input_rows[targets], positive_rows[targets], own_negatives))
        return Batch(items, tuple(parts))


def _deduplicate(*arrays: Ints) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """The sorted, distinct items of all arrays, and each array as indices into them."""
    items, indices = np.unique(np.concatenate([a.ravel() for a in arrays], dtype=np.int64), return_inverse=True)
    pieces = np.split(indices, np.cumsum([array.size for array in arrays[:-1]]))
    return torch.from_numpy(items), [torch.from_numpy(p.reshape(a.shape)) for p, a in zip(pieces, arrays, strict=True)]
