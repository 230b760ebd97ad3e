"""A scorer whose scores are adjusted to what is current, and to the user's own latest items."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.event_columns import TIMES, TYPES, Codings, as_read, types_of
from seqrec_dist.core.ragged import Ragged, distinct_places
from seqrec_dist.models.adjustment import Adjustment
from seqrec_dist.ranking.own_items import OWN_EVENTS, own_features
from seqrec_dist.ranking.scorer import BOOSTS, Scorer
from seqrec_dist.tables.routes import plan_routes

FEATURES = "features"
# What is added to an item's recent and total events, so that a single one does not decide.
RECENT_PRIOR, TOTAL_PRIOR = 0.3, 3.0


class AdjustedScorer(Scorer):
    """Keys gain the `item_columns` [this shard's items, 2], trend and popularity, and queries their weights."""

    def __init__(self, plain: Scorer, adjustment: Adjustment, item_columns: Tensor) -> None:
        super().__init__(plain.model, plain.table, plain.content)
        self.adjustment = adjustment
        self.item_columns = item_columns.to(self.group.device)

    @property
    def columns(self) -> list[str]:
        return [*super().columns, TIMES] if self.adjustment.own else super().columns

    def queries(self, histories: Ragged, codings: Codings) -> Tensor:
        return with_weights(super().queries(histories, codings), self.adjustment)

    def add_items(self, content: Tensor) -> None:
        self.item_columns = torch.cat([self.item_columns, columns_of_new_items(len(content))])
        super().add_items(content)

    def compute_keys(self, rows: Tensor | slice) -> Tensor:
        return torch.cat([super().compute_keys(rows), self.item_columns[rows]], dim=1)

    def boosts(self, histories: Ragged, codings: Codings, queries: Tensor) -> Ragged | None:
        if not self.adjustment.own:
            return None
        own = self.own_items(histories, codings, queries)
        return replace(own, columns={BOOSTS: own.columns[FEATURES] @ np.array(self.adjustment.own, np.float32)})

    def own_items(self, histories: Ragged, codings: Codings, queries: Tensor) -> Ragged:
        """Each history's distinct latest items, sorted, with their FEATURES. All workers call this together."""
        model, device = self.model, self.group.device
        recent = as_read(histories.last(min(OWN_EVENTS, model.settings.max_len)), codings, model.codings, times=True)
        items, (inputs,) = distinct_places(recent.values)
        route = plan_routes([items], self.num_items, self.group)[0].to(device)
        keys, item_columns = self.keys_of(*self.fetch(route)), self.table.fetch(route, self.item_columns)
        inputs_there, owners = torch.from_numpy(inputs).to(device), torch.from_numpy(recent.owners).to(device)
        scores = (queries[owners, :-2] * keys[inputs_there]).sum(1, keepdim=True)
        scored = torch.cat([scores, item_columns[inputs_there]], dim=1).cpu().numpy()

        length = int(recent.lengths.max(initial=1))
        cells = recent.owners, recent.places + (length - recent.lengths)[recent.owners]

        def padded(values: NDArray[Any], filler: int = 0) -> Tensor:
            matrix = np.full((len(recent), length, *values.shape[1:]), filler, values.dtype)
            matrix[cells] = values
            return torch.from_numpy(matrix)

        types, times = (padded(recent.columns.get(name, 0 * inputs)) for name in (TYPES, TIMES))
        features = own_features(padded(inputs, -1), types, times, padded(scored), len(types_of(model.codings)))
        _, distinct = np.unique(recent.owners << 32 | recent.values, return_index=True)
        offsets = np.searchsorted(recent.owners[distinct], np.arange(len(recent) + 1))
        return Ragged(items[inputs[distinct]], offsets, {FEATURES: features.numpy()[cells][distinct]})


def columns_of_new_items(count: int) -> Tensor:
    return torch.tensor([[RECENT_PRIOR / TOTAL_PRIOR, TOTAL_PRIOR]]).log().expand(count, 2)


def with_weights(queries: Tensor, adjustment: Adjustment) -> Tensor:
    """The queries with the weights of the items' two columns: [n, width] -> [n, width + 2]."""
    return F.pad(F.pad(queries, (0, 1), value=adjustment.trend), (0, 1), value=adjustment.popularity)
