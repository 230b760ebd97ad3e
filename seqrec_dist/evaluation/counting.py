"""What the baselines count in the training events. Workers share the reading, and each gets its own shard's counts."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.dataset import Reader
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.tables.routes import send_to_owners, shard_range

ITEM = 0xFFFFFFFF  # the bits of a pair `from << 32 | to` that hold `to`
_SCANNED_EVENTS = 4_000_000
# Events are recent for this many seconds, or for this share of the training period if that is shorter.
_RECENT_SECONDS, _RECENT_SHARE = 14 * 86_400, 0.1


def count_pairs(view: View, group: Group, wanted: NDArray[np.bool_], weights: Sequence[int]) -> tuple[Ints, Ints]:
    """Sorted pairs `from << 32 | to`, for `wanted` items `from`, and how often the second follows the first.

    At a distance of `d` events a pair counts `weights[d - 1]` times.
    """

    def found() -> Iterator[tuple[Ints, Ints]]:
        for events in _training_events(view, group):
            starts = np.flatnonzero(np.append(wanted, False)[events.values])  # an unknown item points at the last entry
            following = events.offsets[1:][events.owners[starts]] - starts - 1
            for distance, weight in enumerate(weights, 1):
                before = starts[following >= distance]
                after = events.values[before + distance]
                pairs = (events.values[before].astype(np.int64) << 32 | after)[after >= 0]
                distinct, times = np.unique(pairs, return_counts=True)
                yield distinct, times * weight

    return _sum_on_owners(found(), view, group)


def count_recent(view: View, group: Group) -> Ints:
    """Each of this shard's items' events at the end of the training period. The log must have times."""
    end = (view.dataset.manifest.train_until or 0) // 10**9
    own_start = min((int(_times(events).min()) for events in _training_events(view, group, times=True)), default=end)
    since = end - min(_RECENT_SECONDS, _RECENT_SHARE * (end - min(group.gather(own_start))))
    found = (
        np.unique(events.values[(_times(events) >= since) & (events.values >= 0)], return_counts=True)
        for events in _training_events(view, group, times=True)
    )
    items, times = _sum_on_owners(found, view, group)
    owned = shard_range(view.catalog.size, group)
    return np.bincount(items - owned.start, times, len(owned)).astype(np.int64)


def _times(events: Ragged) -> Ints:
    assert events.times is not None
    return events.times


def _training_events(view: View, group: Group, times: bool = False) -> Iterator[Ragged]:
    """This worker's share of the histories that train, some at a time."""
    reader = Reader(view.dataset, "train", times)
    mine = range(group.rank * len(reader) // group.size, (group.rank + 1) * len(reader) // group.size)
    size = max(_SCANNED_EVENTS * len(reader) // max(sum(part.events for part in reader.parts), 1), 1)
    for start in mine[::size]:
        stored = reader.take(np.arange(start, min(start + size, mine.stop)))
        yield view.renumber(stored.items).cut(0, stored.train_events)


def _sum_on_owners(found: Iterable[tuple[Ints, Ints]], view: View, group: Group) -> tuple[Ints, Ints]:
    """Adds up all workers' counts of keys whose low bits are an item, on the worker that owns it."""
    keys, counts = map(np.concatenate, zip((np.zeros(0, np.int64),) * 2, *found, strict=True))
    if group.size > 1:
        records = np.stack([keys, counts], axis=1)[np.argsort(keys & ITEM)]
        keys, counts = send_to_owners([records], [records[:, 0] & ITEM], view.catalog.size, group)[0].records.T
    keys, which = np.unique(keys, return_inverse=True)
    return keys, np.bincount(which, counts, len(keys)).astype(np.int64)
