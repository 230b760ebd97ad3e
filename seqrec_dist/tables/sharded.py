"""An fp32 item table whose rows are split in contiguous shards between the workers.

A table has three doors, and its memory is its own behind them: fetch rows, walk its blocks, and, in `TrainableTable`,
apply gradients.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core import randomness
from seqrec_dist.distributed.group import Group
from seqrec_dist.ops.rows import appended, zero_table
from seqrec_dist.tables.routes import Route, shard_range

# Rows are drawn in runs with a seed each, so that a shard needs no other shard's numbers.
_SEEDED_ROWS = 4096
# The most bytes of weights in a block, which bounds what saving or loading copies at a time.
BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Block:
    """Consecutive `items` of a shard. `state` has their rows of the weights and of all that training keeps per item.

    What is written into those tensors is written into the table.
    """

    items: range
    state: dict[str, Tensor]

    @property
    def weights(self) -> Tensor:
        return self.state["weights"]


class ShardedTable:
    """This worker's shard of the table. `owned` are the items of this worker's shard."""

    def __init__(self, num_items: int, width: int, group: Group) -> None:
        self.num_items = num_items
        self.width = width
        self.group = group
        self.owned = shard_range(num_items, group)
        self._weights = self._zeros(width)
        self._state = {"weights": self._weights}

    def fetch(self, route: Route, beside: Tensor | None = None) -> Tensor:
        """The rows of the route's items, from their owners: [items, width]. All workers call this together.

        They are the table's, or those of a matrix `beside` it that is split between the workers alike.
        """
        source = self._weights if beside is None else beside
        served = source.index_select(0, route.touched if route.wanted is None else route.wanted)
        return self.group.exchange(served, route.served, route.asked)

    def fetch_own(self, index: Tensor | slice) -> Tensor:
        """Rows of this worker's shard, counted from its start, for reading only: [rows, width]."""
        return self._weights[index]

    def blocks(self, within: range | None = None) -> Iterator[Block]:
        """The shard, or its items `within` a range, in blocks that are small enough to copy."""
        first, stop = self.owned.start, self.owned.stop
        if within is not None:
            first, stop = max(first, within.start), min(stop, within.stop)
        size = max(BLOCK_BYTES // (4 * self.width), 1)
        for start in range(first, stop, size):
            items = range(start, min(start + size, stop))
            rows = slice(items.start - self.owned.start, items.stop - self.owned.start)
            yield Block(items, {name: tensor[rows] for name, tensor in self._state.items()})

    def add_rows(self, count: int) -> None:
        """Adds rows of zeros to a table that does not train, and that one worker holds whole."""
        assert self.group.size == len(self._state) == 1
        self._weights = self._state["weights"] = appended(self._weights, self._weights.new_zeros(count, self.width))
        self.num_items += count
        self.owned = range(self.num_items)

    def _zeros(self, width: int) -> Tensor:
        return zero_table(len(self.owned), width, self.group.device)


def write_rows(table: ShardedTable, start: int, rows: Tensor) -> None:
    """Of the `rows` for the items from `start` on, writes those that belong to this worker's shard."""
    for block in table.blocks(range(start, start + len(rows))):
        block.weights.copy_(rows[block.items.start - start : block.items.stop - start])


def initialise(table: ShardedTable, seed: int) -> None:
    """Writes Glorot-uniform entries that depend on the seed and the item only."""
    bound = math.sqrt(6 / (table.num_items + table.width))
    for start in range(table.owned.start - table.owned.start % _SEEDED_ROWS, table.owned.stop, _SEEDED_ROWS):
        generator = np.random.default_rng(randomness.derive_seed(seed, "table", start))
        uniform = torch.from_numpy(generator.random((_SEEDED_ROWS, table.width), np.float32))
        write_rows(table, start, (2 * uniform - 1) * bound)
