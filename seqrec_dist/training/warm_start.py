"""Starts a run from an earlier model: its dense weights, and its rows for the items that both have."""

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.artifacts.weights import read_rows
from seqrec_dist.data.catalog import Catalog, find_ids
from seqrec_dist.models.model import Model
from seqrec_dist.tables.sharded import ShardedTable


def inherit_dense(model: Model, dense: dict[str, Tensor]) -> None:
    """Loads an earlier model's dense weights. The rows of new categories and features stay at zero."""
    state = model.state_dict()
    for name, weight in dense.items():
        if name.startswith("encoder.events."):
            state[name][: len(weight)] = weight
        else:
            state[name] = weight
    model.load_state_dict(state)


def inherit_rows(table: ShardedTable, catalog: Catalog, earlier: SavedModel) -> int:
    """Overwrites this shard's rows of known items, and returns how many there are over all shards."""
    places = find_ids(earlier.catalog.ids(), catalog.ids(table.owned))
    for file in earlier.table:
        targets = places[file.start : file.stop].astype(np.int64)
        if not len(known := np.flatnonzero(targets >= 0)):
            continue
        known = known[np.argsort(targets[known])]
        items, rows = targets[known] + table.owned.start, read_rows(earlier, file)[known]
        for block in table.blocks():
            here = slice(*np.searchsorted(items, [block.items.start, block.items.stop]))
            block.weights[torch.from_numpy(items[here] - block.items.start)] = rows[here].to(block.weights.device)
    return table.group.total(int(np.count_nonzero(places >= 0)))[0]
