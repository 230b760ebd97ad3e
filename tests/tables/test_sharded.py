import math

import numpy as np
import pytest
import torch

from seqrec_dist.distributed.group import Group
from seqrec_dist.tables import sharded
from seqrec_dist.tables.routes import plan_routes
from seqrec_dist.tables.sharded import ShardedTable, initialise, write_rows
from tests.tables.test_trainable import trainable


def test_first_weights_are_glorot_sized_and_the_same_for_any_split():
    def shard(rank, size):
        table = ShardedTable(9001, 3, Group(rank, size))
        initialise(table, 4)
        return table.fetch_own(slice(None))

    whole = shard(0, 1)
    assert whole.std().item() == pytest.approx(math.sqrt(2 / (9001 + 3)), rel=0.02)
    assert len(whole.unique(dim=0)) == 9001
    assert [len(shard(rank, 3)) for rank in range(3)] == [3001, 3001, 2999]
    assert torch.equal(torch.cat([shard(rank, 3) for rank in range(3)]), whole)


def round_trip(group, wanted):
    table = trainable(4, 2, group)
    write_rows(table, 0, torch.arange(8.0).view(4, 2))
    rows = table.fetch(
        route := plan_routes([np.array(wanted[(group.rank + shift) % 3], np.int64) for shift in (1, 0, 2)], 4, group)[1]
    )
    gradients = table.collect(torch.full_like(rows, 10.0**group.rank), route)().values
    return rows[:, 0].tolist(), dict(
        zip((route.touched + table.owned.start).tolist(), gradients[:, 0].tolist(), strict=True)
    )


def test_rows_come_from_their_owners_and_gradients_add_up_there(workers):
    # The third worker owns no row, and the second wants none.
    assert workers.run(3, round_trip, [[0, 3], [], [1, 3]]) == [([0, 6], {0: 1, 1: 100}), ([], {3: 101}), ([2, 6], {})]


def test_blocks_cover_the_shard_in_order_and_write_through(monkeypatch):
    monkeypatch.setattr(sharded, "BLOCK_BYTES", 4 * 2 * 3)
    table = ShardedTable(15, 2, Group(rank=1, size=2))
    assert [block.items for block in table.blocks()] == [range(8, 11), range(11, 14), range(14, 15)]
    write_rows(table, 6, torch.arange(1.0, 8).repeat(2, 1).T)
    assert table.fetch_own(slice(None))[:, 0].tolist() == [3, 4, 5, 6, 7, 0, 0]
