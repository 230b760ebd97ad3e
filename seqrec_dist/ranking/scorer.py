"""A model with its table: queries for histories, and keys for this worker's shard."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.core.event_columns import TIMES, Codings, as_read
from seqrec_dist.core.ragged import Ragged, distinct_places
from seqrec_dist.models.adjustment import Likeness
from seqrec_dist.models.model import Model
from seqrec_dist.ops.device import work_sizes
from seqrec_dist.ops.packing import pack
from seqrec_dist.ops.rows import appended
from seqrec_dist.ranking.content import FADING, Content, key_columns, query_columns
from seqrec_dist.tables.routes import Route, plan_routes
from seqrec_dist.tables.sharded import ShardedTable

_MOST_KEPT_BYTES = 512 << 20
# The column of `Scorer.boosts`.
BOOSTS = "boosts"


class Scorer:
    def __init__(self, model: Model, table: ShardedTable, content: Content | None = None) -> None:
        self.model = model.eval()
        self.table = table
        self.content = content
        self.group = table.group
        self.num_items = table.num_items
        self.owned = table.owned
        self._kept: Tensor | None = None

    def with_likeness(self, likeness: Likeness) -> "Scorer":
        """The plain scorer with other weights for its content."""
        return Scorer(self.model, self.table, self.content and replace(self.content, likeness=likeness))

    def with_keys_kept(self) -> Self:
        """Computes all keys once, for weights that will not change, unless they would take too much memory."""
        if 0 < 4 * len(self.owned) * self.compute_keys(slice(1)).shape[1] <= _MOST_KEPT_BYTES:
            are_the_rows = self.compute_keys(slice(1)).data_ptr() == self.table.fetch_own(slice(1)).data_ptr()
            if not are_the_rows:
                blocks = (
                    slice(b.items.start - self.owned.start, b.items.stop - self.owned.start)
                    for b in self.table.blocks()
                )
                self._kept = torch.cat([self.compute_keys(rows) for rows in blocks])
        return self

    def add_items(self, content: Tensor) -> None:
        """Takes in items without events, by their `Content.rows`. This worker must be the only one."""
        assert self.content is not None
        self.table.add_rows(len(content))
        self.content = replace(self.content, rows=appended(self.content.rows, content))
        added, self.num_items, self.owned = slice(self.num_items, None), self.table.num_items, self.table.owned
        self._kept = None if self._kept is None else appended(self._kept, self.compute_keys(added))

    def plain(self) -> "Scorer":
        """The model's own scores, without any adjustment."""
        return self if type(self) is Scorer else Scorer(self.model, self.table, self.content)

    @property
    def columns(self) -> list[str]:
        """The columns of an event that queries depend on."""
        return [*self.model.codings, *[TIMES] * self.model.settings.reads_times]

    def queries(self, histories: Ragged, codings: Codings) -> Tensor:
        """The query after each history, none of which is empty: [histories, width]. All workers call this together.

        `codings` say how the histories' columns are held.
        """
        device, max_len = self.table.group.device, self.model.settings.max_len
        recent = as_read(histories.last(max_len), codings, self.model.codings, TIMES in self.columns)
        items, (inputs,) = distinct_places(recent.values)
        rows, content = self.fetch(plan_routes([items], self.num_items, self.group)[0].to(device))

        # Histories of like length go together, which shortens the rows, in passes that fit the caches.
        order = np.argsort(recent.lengths, kind="stable")
        indexed = replace(recent, values=inputs).take(order)
        sizes = work_sizes(device)
        bounds = np.unique(
            np.searchsorted(indexed.offsets, np.arange(0, len(inputs), sizes.encoded_events))
        ).tolist() or [0]
        if not len(rows):  # the spare slot of an empty pass reads one
            rows = rows.new_zeros(1, rows.shape[1])
        queries = []
        for start, stop in zip(bounds, [*bounds[1:], len(indexed)], strict=True):
            some = indexed.lists(start, stop)
            layout = pack(
                some, max_len, "uniform" if sizes.uniform_rows else "fitted", padded=self.model.settings.is_custom
            )
            embeddings = rows.index_select(0, layout.spread(some.values).to(device))
            queries.append(self.model(embeddings, layout.packing.to(device), at=layout.slots[some.offsets[1:] - 1]))
        joined = torch.cat(queries)[torch.from_numpy(np.argsort(order))]
        if content is None or not (self.content and self.content.likeness):
            return joined
        fading = FADING ** (recent.lengths[recent.owners] - 1 - recent.places).astype(np.float32)
        index, starts, weights = (torch.from_numpy(each).to(device) for each in (inputs, recent.offsets[:-1], fading))
        faded = F.embedding_bag(index, content, starts, mode="sum", per_sample_weights=weights)
        return torch.cat([joined, query_columns(faded)], dim=1)

    def fetch(self, route: Route) -> tuple[Tensor, Tensor | None]:
        """The route's items as the model takes them, and any content of theirs. All workers call this together."""
        rows = self.table.fetch(route)
        content = self.table.fetch(route, self.content.rows) if self.content else None
        return self.model.items(rows, content), content

    def fetch_own(self, index: Tensor | slice) -> tuple[Tensor, Tensor | None]:
        """The same for rows of this worker's shard."""
        content = self.content.rows[index] if self.content else None
        return self.model.items(self.table.fetch_own(index), content), content

    def keys_of(self, rows: Tensor, content: Tensor | None) -> Tensor:
        """The keys, before any adjustment, of items that were fetched."""
        if content is None or not (self.content and self.content.likeness):
            return self.model.keys(rows)
        return torch.cat([self.model.keys(rows), key_columns(content, self.content.likeness)], dim=1)

    def keys(self, rows: Tensor | slice) -> Tensor:
        """The keys of these rows, which count from the start of this worker's shard: [rows, width]."""
        return self.compute_keys(rows) if self._kept is None else self._kept[rows]

    def compute_keys(self, rows: Tensor | slice) -> Tensor:
        return self.keys_of(*self.fetch_own(rows))

    def boosts(self, histories: Ragged, codings: Codings, queries: Tensor) -> Ragged | None:
        """For each history some distinct, sorted items, and in the column BOOSTS what is added to their scores."""
        return None

    def ask(self, histories: Ragged, codings: Codings, sizes: list[int]) -> tuple[Tensor, Ragged | None]:
        """The `queries` and any `boosts` of all workers' histories, of which worker `w` has `sizes[w]`."""
        queries = self.queries(histories, codings)
        boosts = self.boosts(histories, codings, queries)
        everyones = None if boosts is None else Ragged.concatenate(self.group.gather(boosts))
        return self.group.concatenate(queries, sizes), everyones
