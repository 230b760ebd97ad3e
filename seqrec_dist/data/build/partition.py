"""Turns one partition of the events, which holds whole users, into Parquet files of histories.

Bytes go in and bytes come out, so this runs the same on a thread and on a node that shares no disk.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.core.ragged import Ints, offsets_of, ranges
from seqrec_dist.data.build.ordering import order_events
from seqrec_dist.data.catalog import UNKNOWN_ITEM
from seqrec_dist.data.dataset import Part, Split
from seqrec_dist.data.repeats import RepeatCounts, count_repeats

_SPLITS: tuple[Split, ...] = ("train", "valid", "test")
_GROUP_EVENTS = 16_384


@dataclass(frozen=True)
class Partition:
    """The events of some users, and how to split them.

    `events` is an Arrow stream with `user`, its `hash`, `item` (its index), `time`, and `place`, which orders ties.
    """

    prefix: str
    events: bytes
    split: str
    cut: int | None
    drop_repeats: bool


@dataclass(frozen=True)
class Written:
    """The files made from one partition, and its statistics.

    `items` and `train_counts` list the items that occur in training. The counters add up over partitions.
    """

    files: list[tuple[Part, bytes]]
    items: Ints
    train_counts: Ints
    totals: Counter[str]
    lengths: Counter[int]
    repeats: RepeatCounts
    train_until: int | None


def write_partition(partition: Partition) -> Written:
    ordered = order_events(partition.events, partition.drop_repeats)
    histories, times = ordered.histories, ordered.times

    known = histories.lengths
    if times is not None and partition.cut is not None:
        known = np.add.reduceat(times < partition.cut, histories.offsets[:-1], dtype=np.int64)
    # A user needs three events to lose any: the one or two that are held out, and one to predict them from.
    held_out = (known >= 3) * {"leave_one_out": 2, "time": 1, "none": 0}[partition.split]
    train_events = known - held_out

    def files(chosen: np.ndarray, lengths: Ints, splits: list[Split]) -> list[tuple[Part, bytes]]:
        """The chosen users' first events, of which the last is the test target if they have one."""
        starts, lengths = histories.offsets[:-1][chosen], lengths[chosen]
        places, offsets = ranges(starts, lengths), offsets_of(lengths)
        columns = {
            "user_id": ordered.users.filter(chosen),
            "items": pa.ListArray.from_arrays(offsets, histories.values[places]),
            "train_events": pa.array(train_events[chosen], pa.int32()),
        }
        if times is not None:
            columns["times"] = pa.ListArray.from_arrays(offsets, times[places])
        return [_file(pa.table(columns), len(places), splits, partition.prefix)] if len(starts) else []

    written = []
    kinds = np.stack([train_events >= 2, held_out >= 1, held_out == 2], axis=1) @ (1 << np.arange(len(_SPLITS)))
    for kind in np.unique(kinds).tolist():
        written += files(kinds == kind, known, [split for bit, split in enumerate(_SPLITS) if kind >> bit & 1])
    # Users who come back after the cut are stored a second time, so that the files which train do not depend on it.
    returning = known < histories.lengths
    written += files(returning, known + 1, ["test"])

    training = histories.cut(0, train_events)
    totals = Counter(
        duplicates=ordered.repeats,
        beyond_target=int((histories.lengths - known - returning).sum()),
        new_targets=int(
            np.count_nonzero(histories.values[(histories.offsets[:-1] + known)[returning]] == UNKNOWN_ITEM)
        ),
        train_events=len(training.values),
        repeats=len(training.values) - len(training.distinct().values),
        tied=0 if times is None else int(np.count_nonzero((np.diff(times) == 0) & (np.diff(histories.owners) == 0))),
    )
    lengths = zip(*(array.tolist() for array in np.unique(known + returning, return_counts=True)), strict=True)
    until = None if times is None else int(times[histories.offsets[:-1] + train_events - 1].max())
    items, train_counts = np.unique(training.values, return_counts=True)
    repeats = count_repeats(histories.cut(0, known + returning))
    return Written(written, items, train_counts, totals, Counter(dict(lengths)), repeats, until)


def _file(users: pa.Table, events: int, splits: list[Split], prefix: str) -> tuple[Part, bytes]:
    # Small row groups, so that a lane's stretch holds few bytes of other lanes.
    group_rows = max(min(_GROUP_EVENTS * len(users) // events, max(len(users) // 128, 64)), 1)
    sink = pa.BufferOutputStream()
    pq.write_table(users, sink, group_rows, use_dictionary=False, write_statistics=False, write_page_checksum=True)
    part = Part(f"{prefix}-{'-'.join(splits) or 'short'}.parquet", len(users), events, group_rows, splits)
    return part, sink.getvalue().to_pybytes()
