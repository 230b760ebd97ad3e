"""What can be ranked: anything that gives queries for histories, and keys for its shard of the catalog."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.batch import pack
from seqrec_dist.collectives import Group
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.jagged import Jagged
from seqrec_dist.models.base import Model
from seqrec_dist.tables.sharded import ShardedTable, shard_range


class Scorer(Protocol):
    rows: range

    def queries(self, histories: Jagged) -> Tensor:
        """[histories, width] in fp32. All workers call this together, each with its own histories."""

    def keys(self, rows: Tensor | slice) -> Tensor:
        """[rows, width] in fp32, for rows that count from the start of this shard."""


class ModelScorer:
    def __init__(self, model: Model, table: ShardedTable) -> None:
        self.model, self.table, self.rows = model.eval(), table, table.rows

    def queries(self, histories: Jagged) -> Tensor:
        device, max_len = self.table.group.device, self.model.settings.max_len
        recent = histories.cut(np.maximum(histories.lengths - max_len, 0), histories.lengths)
        items, inputs = np.unique(recent.values, return_inverse=True)
        rows, _ = self.table.fetch(torch.from_numpy(items).long())

        # Histories of like length go together, which shortens the rows, in passes that fit the caches.
        order = np.argsort(recent.lengths, kind="stable")
        indexed = Jagged(inputs, recent.offsets).take(order)
        pass_events = 2**12 if device.type == "cpu" else 2**17
        bounds = np.unique(np.searchsorted(indexed.offsets, np.arange(0, len(inputs), pass_events))).tolist() or [0]
        queries = []
        for start, stop in zip(bounds, [*bounds[1:], len(indexed)], strict=True):
            part = indexed.lists(start, stop)
            hidden = self.model(rows[torch.from_numpy(part.values)], pack(part.lengths, max_len).to(device))
            queries.append(hidden[torch.from_numpy(part.offsets[1:] - 1)])
        return torch.cat(queries)[torch.from_numpy(np.argsort(order))]

    def keys(self, rows: Tensor | slice) -> Tensor:
        return self.model.keys(self.table.weights[rows])


class Popularity:
    """Scores an item by its number of training events, the same for every user."""

    def __init__(self, dataset: Dataset, group: Group) -> None:
        self.rows = shard_range(dataset.manifest.items, group)
        self._counts = torch.tensor(dataset.train_counts(self.rows), dtype=torch.float32, device=group.device)

    def queries(self, histories: Jagged) -> Tensor:
        return self._counts.new_ones(len(histories), 1)

    def keys(self, rows: Tensor | slice) -> Tensor:
        return self._counts[rows].unsqueeze(1)
