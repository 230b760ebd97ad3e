"""Starts a run from an earlier model: its dense weights, and its rows for the items that both have."""

import numpy as np
import torch

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.artifacts.weights import read_rows
from seqrec_dist.data.catalog import Catalog, find_ids
from seqrec_dist.tables.sharded import ShardedTable


def inherit_rows(table: ShardedTable, catalog: Catalog, earlier: SavedModel) -> int:
    """Overwrites this shard's rows of known items, and returns how many there are over all shards."""
    places = find_ids(earlier.catalog.ids(), catalog.ids(table.rows))
    for file in earlier.table:
        targets = places[file.start : file.stop].astype(np.int64)
        if len(known := np.flatnonzero(targets >= 0)):
            table.weights[torch.from_numpy(targets[known])] = read_rows(earlier, file)[known].to(table.weights.device)
    return table.group.total(int(np.count_nonzero(places >= 0)))[0]
