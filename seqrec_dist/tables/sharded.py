"""An fp32 item table whose rows are split in contiguous blocks between the workers."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from seqrec_dist import randomness
from seqrec_dist.collectives import Group

# Rows are drawn in blocks with a seed each, so that a shard needs no other shard's numbers.
_SEEDED_ROWS = 4096
# The most bytes of a shard that are copied at a time, to save or load it.
CHUNK_BYTES = 32 << 20


def shard_range(catalog: int, group: Group) -> range:
    """The rows of one worker, as torch's `Shard(0)` splits them. The last shards may be short or empty."""
    block = -(-catalog // group.size)
    return range(min(group.rank * block, catalog), min((group.rank + 1) * block, catalog))


@dataclass(frozen=True)
class Route:
    """How one step's rows travel.

    asked: how many rows this worker wants from each owner. served: how many each worker wants from this one.
    touched: the distinct rows of this shard that anyone wants. picks: each served row's index in `touched`.
    """

    asked: list[int]
    served: list[int]
    touched: Tensor
    picks: Tensor | None


class ShardedTable:
    def __init__(self, catalog: int, width: int, group: Group) -> None:
        self.catalog, self.width, self.group = catalog, width, group
        self.rows = shard_range(catalog, group)
        self.weights = torch.empty(len(self.rows), width, device=group.device)

    def initialise(self, seed: int) -> None:
        """Glorot-uniform entries that depend on the seed and the row only."""
        bound = math.sqrt(6 / (self.catalog + self.width))
        for start in range(self.rows.start - self.rows.start % _SEEDED_ROWS, self.rows.stop, _SEEDED_ROWS):
            generator = np.random.default_rng(randomness.key(seed, "table", start))
            uniform = torch.from_numpy(generator.random((_SEEDED_ROWS, self.width), np.float32))
            self.put(start, (2 * uniform - 1) * bound)

    def put(self, start: int, rows: Tensor) -> None:
        """Of the table's rows from `start` on, keeps those that belong to this shard."""
        first, stop = max(start, self.rows.start), min(start + len(rows), self.rows.stop)
        if first < stop:
            self.weights[first - self.rows.start : stop - self.rows.start] = rows[first - start : stop - start]

    def chunks(self) -> list[range]:
        """This shard's rows in ranges that are small enough to copy."""
        size = max(CHUNK_BYTES // (4 * self.width), 1)
        return [self.rows[start : start + size] for start in range(0, len(self.rows), size)]

    def local(self, rows: range) -> slice:
        """Where a range of the table's rows lies in this shard."""
        return slice(rows.start - self.rows.start, rows.stop - self.rows.start)

    def fetch(self, items: Tensor) -> tuple[Tensor, Route]:
        """The rows of sorted, distinct `items` (on the CPU), [items, width]. All workers call this together."""
        group = self.group
        if group.size == 1:
            route = Route([len(items)], [len(items)], items.to(group.device, non_blocking=True), None)
            return self.weights.index_select(0, route.touched), route

        block, one_each = -(-self.catalog // group.size), [1] * group.size
        asked = torch.bincount(items // block, minlength=group.size)
        served = group.exchange(asked, one_each, one_each).tolist()
        wanted = group.exchange(items, asked.tolist(), served) - self.rows.start
        touched, picks = np.unique(wanted.numpy(), return_inverse=True)
        wanted, touched_rows, picked = (
            torch.as_tensor(index).to(group.device, non_blocking=True) for index in (wanted, touched, picks)
        )
        route = Route(asked.tolist(), served, touched_rows, picked)
        return group.exchange(self.weights.index_select(0, wanted), route.served, route.asked), route

    def collect(self, gradients: Tensor, route: Route) -> Tensor:
        """Sends the fetched rows' gradients to their owners, and sums those that arrive: [touched, width]."""
        if route.picks is None:
            return gradients
        arrived = self.group.exchange(gradients, route.asked, route.served)
        return arrived.new_zeros(len(route.touched), self.width).index_add_(0, route.picks, arrived)
