"""An fp32 item table whose rows are split in contiguous blocks between the workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core import randomness
from seqrec_dist.core.ragged import Ints, distinct_places
from seqrec_dist.distributed.group import Group
from seqrec_dist.ops.kernels import zero_table
from seqrec_dist.ops.packing import Tensors

# Rows are drawn in blocks with a seed each, so that a shard needs no other shard's numbers.
_SEEDED_ROWS = 4096
# The most bytes of a shard that are copied at a time, to save or load it.
CHUNK_BYTES = 32 << 20


def shard_rows(catalog: int, group: Group) -> int:
    """The rows in a full shard, as torch's `Shard(0)` splits them. The last shards may be short or empty."""
    return -(-catalog // group.size)


def shard_range(catalog: int, group: Group) -> range:
    block = shard_rows(catalog, group)
    return range(min(group.rank * block, catalog), min((group.rank + 1) * block, catalog))


class Delivery(NamedTuple):
    """The records that arrived, in the order of their senders, and how many went to and came from each worker."""

    records: Ints
    sent: list[int]
    received: list[int]


def send_to_owners(parcels: Sequence[Ints], items: Sequence[Ints], catalog: int, group: Group) -> list[Delivery]:
    """Sends each record to the owner of its item, in two collectives for all parcels. Each list of items is sorted."""
    bounds = np.arange(group.size + 1) * shard_rows(catalog, group)
    cuts = np.array([np.searchsorted(some, bounds) for some in items])
    sent = np.diff(cuts).T.copy()  # [workers, parcels]
    received = group.exchange(torch.from_numpy(sent), [1] * group.size, [1] * group.size).numpy()
    pieces = [parcel[cut[w] : cut[w + 1]] for w in range(group.size) for parcel, cut in zip(parcels, cuts, strict=True)]
    arrived = group.exchange(torch.from_numpy(np.concatenate(pieces)), sent.sum(1).tolist(), received.sum(1).tolist())
    pieces = np.split(arrived.numpy(), np.cumsum(received)[:-1])
    return [
        Delivery(np.concatenate(pieces[index :: len(parcels)]), sent[:, index].tolist(), received[:, index].tolist())
        for index in range(len(parcels))
    ]


@dataclass(frozen=True)
class Route(Tensors):
    """How one step's rows travel.

    asked: how many rows this worker wants from each owner. served: how many each worker wants from this one.
    wanted: the served rows of this shard. touched: the distinct ones. picks: each served row's index in `touched`.
    """

    asked: list[int]
    served: list[int]
    touched: Tensor
    wanted: Tensor | None = None
    picks: Tensor | None = None


def plan_routes(steps: Sequence[Ints], catalog: int, group: Group) -> list[Route]:
    """For each step's sorted, distinct items. All workers call this together, on the host, and need no weights."""
    if group.size == 1:
        return [Route([len(items)], [len(items)], torch.from_numpy(items)) for items in steps]
    routes = []
    for items, asked, served in send_to_owners(steps, steps, catalog, group):
        wanted = items - shard_range(catalog, group).start
        touched, (picks,) = distinct_places(wanted)
        routes.append(Route(asked, served, *map(torch.from_numpy, (touched, wanted, picks))))
    return routes


class ShardedTable:
    def __init__(self, catalog: int, width: int, group: Group) -> None:
        self.catalog, self.width, self.group = catalog, width, group
        self.rows = shard_range(catalog, group)
        self.weights = self.zeros()

    def zeros(self, width: int | None = None) -> Tensor:
        """A matrix with a row for each of this shard's."""
        return zero_table(len(self.rows), width or self.width, self.group.device)

    def initialise(self, seed: int) -> None:
        """Glorot-uniform entries that depend on the seed and the row only."""
        bound = math.sqrt(6 / (self.catalog + self.width))
        for start in range(self.rows.start - self.rows.start % _SEEDED_ROWS, self.rows.stop, _SEEDED_ROWS):
            generator = np.random.default_rng(randomness.derive_seed(seed, "table", start))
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

    def fetch(self, route: Route) -> Tensor:
        """The rows of the route's items, [items, width]. All workers call this together."""
        served = self.weights.index_select(0, route.touched if route.wanted is None else route.wanted)
        return self.group.exchange(served, route.served, route.asked)

    def collect(self, gradients: Tensor, route: Route) -> Tensor:
        """Sends the fetched rows' gradients to their owners, and sums those that arrive: [touched, width]."""
        if route.picks is None:
            return gradients
        arrived = self.group.exchange(gradients, route.asked, route.served)
        return arrived.new_zeros(len(route.touched), self.width).index_add_(0, route.picks, arrived)
