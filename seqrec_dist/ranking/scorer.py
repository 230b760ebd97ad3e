"""A model with its table: queries for histories, and keys for this worker's shard."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core.ragged import Ragged, distinct_places
from seqrec_dist.models.base import Model
from seqrec_dist.ops.packing import pack
from seqrec_dist.tables.sharded import ShardedTable, plan_routes

_MOST_KEPT_BYTES = 512 << 20


class Scorer:
    def __init__(self, model: Model, table: ShardedTable) -> None:
        self.model, self.table = model.eval(), table
        self.group, self.catalog, self.rows = table.group, table.catalog, table.rows
        self._kept: Tensor | None = None

    def with_keys_kept(self) -> Self:
        """For weights that will not change: works the keys out once, unless they would take too much memory."""
        if 0 < self.table.weights.nbytes <= _MOST_KEPT_BYTES:
            probe = self.table.weights[:1]
            if self.model.keys(probe) is not probe:
                self._kept = torch.cat([self.keys(self.table.local(rows)) for rows in self.table.chunks()])
        return self

    def queries(self, histories: Ragged) -> Tensor:
        """[histories, width], for histories that are not empty. All workers call this together, each with its own."""
        device, max_len = self.table.group.device, self.model.settings.max_len
        recent = histories.cut(np.maximum(histories.lengths - max_len, 0), histories.lengths)
        items, (inputs,) = distinct_places(recent.values)
        rows = self.table.fetch(plan_routes([items], self.catalog, self.group)[0].to(device))

        # Histories of like length go together, which shortens the rows, in passes that fit the caches.
        order = np.argsort(recent.lengths, kind="stable")
        indexed = replace(recent, values=inputs).take(order)
        pass_events = 2**12 if device.type == "cpu" else 2**17
        bounds = np.unique(np.searchsorted(indexed.offsets, np.arange(0, len(inputs), pass_events))).tolist() or [0]
        if not len(rows):  # the spare slot of an empty pass reads one
            rows = rows.new_zeros(1, rows.shape[1])
        queries = []
        for start, stop in zip(bounds, [*bounds[1:], len(indexed)], strict=True):
            part = indexed.lists(start, stop)
            layout = pack(part, max_len, uniform=device.type != "cpu")
            embeddings = rows.index_select(0, layout.spread(part.values).to(device))
            queries.append(self.model(embeddings, layout.packing.to(device), at=layout.slots[part.offsets[1:] - 1]))
        return torch.cat(queries)[torch.from_numpy(np.argsort(order))]

    def keys(self, rows: Tensor | slice) -> Tensor:
        """[rows, width], for rows that count from the start of this shard."""
        return self.model.keys(self.table.weights[rows]) if self._kept is None else self._kept[rows]
