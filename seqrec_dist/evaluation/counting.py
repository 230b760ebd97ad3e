"""What is counted in the events before a test. Workers share the reading, and each gets its own shard's counts."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.event_columns import TIMES
from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.dataset import Manifest, Reader
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.tables.routes import send_to_owners, shard_range

ITEM = 0xFFFFFFFF  # the bits of a pair `from << 32 | to` that hold `to`
_SCANNED_EVENTS = 4_000_000
# Events are recent for this many seconds, or for this share of the time before the test if that is shorter.
_RECENT_SECONDS, _RECENT_SHARE = 14 * 86_400, 0.1


def count_pairs(view: View, group: Group, wanted: NDArray[np.bool_], weights: Sequence[int]) -> tuple[Ints, Ints]:
    """Sorted pairs `from << 32 | to`, for `wanted` items `from`, and how often the second follows the first.

    At a distance of `d` events a pair counts `weights[d - 1]` times.
    """

    def found() -> Iterator[tuple[Ints, Ints]]:
        for events in scan_events(view, group, not view.dataset.manifest.has_periods):
            starts = np.flatnonzero(np.append(wanted, False)[events.values])  # an unknown item points at the last entry
            following = events.offsets[1:][events.owners[starts]] - starts - 1
            for distance, weight in enumerate(weights, 1):
                before = starts[following >= distance]
                after = events.values[before + distance]
                pairs = (events.values[before].astype(np.int64) << 32 | after)[after >= 0]
                distinct, times = np.unique(pairs, return_counts=True)
                yield distinct, times * weight

    return sum_on_owners(found(), view, group)


def recent_seconds(manifest: Manifest) -> float:
    """For how long an event counts as recent."""
    return min(_RECENT_SECONDS, _RECENT_SHARE * (manifest.span[1] - manifest.span[0]) / 10**9) if manifest.span else 0


def count_recent(view: View, group: Group) -> Ints:
    """Each of this shard's items' events in the last days before the test. The log must have times."""
    manifest = view.dataset.with_span().manifest
    last = manifest.span[1] if manifest.span and manifest.has_periods else manifest.train_until or 0
    since = last // 10**9 - recent_seconds(manifest)
    found = (
        np.unique(events.values[(events.columns[TIMES] >= since) & (events.values >= 0)], return_counts=True)
        for events in scan_events(view, group, not manifest.has_periods, [TIMES])
    )
    items, times = sum_on_owners(found, view, group)
    owned = shard_range(view.catalog.size, group)
    return np.bincount(items - owned.start, times, len(owned)).astype(np.int64)


def scan_events(view: View, group: Group, training_only: bool, columns: Collection[str] = ()) -> Iterator[Ragged]:
    """This worker's share of the users, some at a time: their events before the test period, or those that train."""
    reader = Reader(view.dataset, None, columns)
    mine = range(group.rank * len(reader) // group.size, (group.rank + 1) * len(reader) // group.size)
    size = max(_SCANNED_EVENTS * len(reader) // max(sum(part.events for part in reader.parts), 1), 1)
    for start in mine[::size]:
        stored = reader.take(np.arange(start, min(start + size, mine.stop)))
        events = view.renumber(stored.items)
        yield events.cut(0, stored.train_events) if training_only else events


def sum_on_owners(found: Iterable[tuple[Ints, Ints]], view: View, group: Group) -> tuple[Ints, Ints]:
    """Adds up all workers' counts of keys whose low bits are an item, on the worker that owns it."""
    keys, counts = map(np.concatenate, zip((np.zeros(0, np.int64),) * 2, *found, strict=True))
    if group.size > 1:
        records = np.stack([keys, counts], axis=1)[np.argsort(keys & ITEM)]
        keys, counts = send_to_owners([records], [records[:, 0] & ITEM], view.catalog.size, group)[0].records.T
    keys, which = np.unique(keys, return_inverse=True)
    return keys, np.bincount(which, counts, len(keys)).astype(np.int64)
