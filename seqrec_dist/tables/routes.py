"""Which worker owns which items, and how a step's rows travel between workers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core.ragged import Ints, distinct_places
from seqrec_dist.distributed.group import Group
from seqrec_dist.ops.device import Tensors


def shard_rows(num_items: int, group: Group) -> int:
    """The rows in a full shard, as torch's `Shard(0)` splits them. The last shards may be short or empty."""
    return -(-num_items // group.size)


def shard_range(num_items: int, group: Group) -> range:
    """The items whose rows this worker holds."""
    block = shard_rows(num_items, group)
    return range(min(group.rank * block, num_items), min((group.rank + 1) * block, num_items))


class Delivery(NamedTuple):
    """The records that arrived, in the order of their senders, and how many went to and came from each worker."""

    records: Ints
    sent: list[int]
    received: list[int]


def send_to_owners(parcels: Sequence[Ints], items: Sequence[Ints], num_items: int, group: Group) -> list[Delivery]:
    """Sends each record to the owner of its item, in two collectives for all parcels. Each list of items is sorted."""
    bounds = np.arange(group.size + 1) * shard_rows(num_items, group)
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


def plan_routes(steps: Sequence[Ints], num_items: int, group: Group) -> list[Route]:
    """A route for each step's sorted, distinct items. All workers call this together, and need no weights."""
    if group.size == 1:
        return [Route([len(items)], [len(items)], torch.from_numpy(items)) for items in steps]
    routes = []
    for items, asked, served in send_to_owners(steps, steps, num_items, group):
        wanted = items - shard_range(num_items, group).start
        touched, (picks,) = distinct_places(wanted)
        routes.append(Route(asked, served, *map(torch.from_numpy, (touched, wanted, picks))))
    return routes
