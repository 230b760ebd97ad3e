"""Turns one partition of the events, which holds whole users, into Parquet files of histories.

Bytes go in and bytes come out, so this runs the same on a thread and on a node that shares no disk.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from seqrec_dist.core.event_columns import TIMES, TYPES, WEIGHTS
from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.build.ordering import PERIOD, order_events
from seqrec_dist.data.build.targets import TargetRule
from seqrec_dist.data.dataset import Part, Split
from seqrec_dist.data.repeats import RepeatCounts, count_repeats
from seqrec_dist.data.type_returns import ReturnCounts

_GROUP_EVENTS = 16_384


@dataclass(frozen=True)
class Partition:
    """The events of some users, and how to split them.

    events: an Arrow stream with `user`, its `hash`, `item` (its index), `times`, `place`, which orders ties, any
        `period`, and any further columns of an event.
    last_targets: how many of each user's last targets before the test period are held out.
    """

    prefix: str
    events: bytes
    last_targets: int
    targets: TargetRule
    drop_repeats: bool


@dataclass(frozen=True)
class Written:
    """The files made from one partition, and its statistics.

    `items` and `train_counts` list the items that occur in training. The counters add up over partitions.
    `times` has the `first` and `last` time before the test period, and that of the last event that trains.
    """

    files: list[tuple[Part, bytes]]
    items: Ints
    train_counts: Ints
    totals: Counter[str]
    train_weight: float
    lengths: Counter[int]
    repeats: RepeatCounts
    returns: ReturnCounts | None
    times: dict[str, int]


def write_partition(partition: Partition) -> Written:
    ordered = order_events(partition.events, partition.drop_repeats)
    columns = dict(ordered.histories.columns)
    periods, weights = columns.pop(PERIOD, None), partition.targets.weights(ordered.histories)
    histories = replace(ordered.histories, columns=columns | ({} if weights is None else {WEIGHTS: weights}))
    is_target = np.ones(len(histories.values), bool) if weights is None else weights > 0
    is_target[histories.offsets[:-1]] = False

    known = histories.lengths if periods is None else histories.count(periods < 2)
    train_events = known if periods is None else histories.count(periods == 0)
    train_events, test_start = _hold_out(histories, is_target, train_events, known, partition.last_targets)
    before = np.append(0, np.cumsum(is_target))
    bounds = [before[histories.offsets[:-1] + end] for end in (0, train_events, test_start, histories.lengths)]
    trains, validates, tests = np.diff(bounds, axis=0)

    def files(chosen: NDArray[np.bool_], lengths: Ints, splits: list[Split], new: bool) -> list[tuple[Part, bytes]]:
        """The chosen users' first events."""
        events = histories.spans(histories.offsets[:-1][chosen], lengths[chosen])
        stored = {
            "user_id": ordered.users.filter(chosen),
            "items": pa.ListArray.from_arrays(events.offsets, events.values),
            "train_events": pa.array(train_events[chosen], pa.int32()),
        }
        stored |= {name: pa.ListArray.from_arrays(events.offsets, column) for name, column in events.columns.items()}
        if periods is not None or weights is not None:
            stored["test_start"] = pa.array(test_start[chosen], pa.int32())
        return [_file(pa.table(stored), len(events.values), splits, new, partition.prefix)] if len(events) else []

    written, splits = [], list[Split](["train", "valid", "test"])
    flags = [trains > 0, validates > 0, (tests > 0) & (periods is None), train_events == 0]
    kinds = np.where(known > 0, sum(flag * (1 << bit) for bit, flag in enumerate(flags)), -1)
    for kind in np.unique(kinds[known > 0]).tolist():
        written += files(kinds == kind, known, [s for bit, s in enumerate(splits) if kind >> bit & 1], kind >= 8)
    # Users with a target in the test period are stored again, so that the files which train do not depend on it.
    tested = (tests > 0) & (periods is not None)
    for new in (False, True):
        written += files(tested & ((known == 0) == new), histories.lengths, ["test"], new)

    stored = np.where(tested, histories.lengths, known)
    training = histories.cut(0, train_events)
    before_test = histories if periods is None else histories.cut(0, known)
    totals = Counter(
        duplicates=ordered.repeats,
        untested=int((histories.lengths - stored).sum()),
        new_targets=int(np.count_nonzero(is_target & (histories.values < 0))),
        train_users=int(np.count_nonzero(train_events)),
        train_events=len(training.values),
        train_targets=int(trains.sum()),
        repeats=len(training.values) - len(training.distinct().values),
    )
    times, returns, train_weight = {}, None, float(trains.sum())
    if TIMES in columns:
        totals["tied"] = int(np.count_nonzero((np.diff(columns[TIMES]) == 0) & (np.diff(histories.owners) == 0)))
        if len(earlier := before_test.columns[TIMES]):
            times = {"first": int(earlier.min()), "last": int(earlier.max())}
        times |= {"trained": int(training.columns[TIMES].max())} if len(training.values) else {}
    if weights is not None:
        train_weight = float(training.columns[WEIGHTS][training.places > 0].sum(dtype=np.float64))
    if TYPES in columns:
        flagged = is_target if periods is None else is_target[periods < 2]
        returns = ReturnCounts.of(before_test, flagged, len(partition.targets.by_type))
    lengths = Counter(dict(zip(*(a.tolist() for a in np.unique(stored[stored > 0], return_counts=True)), strict=True)))
    items, train_counts = np.unique(training.values, return_counts=True)
    repeats = count_repeats(before_test)
    return Written(written, items, train_counts, totals, train_weight, lengths, repeats, returns, times)


def _hold_out(
    histories: Ragged, is_target: NDArray[np.bool_], train_events: Ints, known: Ints, last_targets: int
) -> tuple[Ints, Ints]:
    """Where each user's validation and test events start, once their last one or two targets are held out.

    A user needs two targets to lose any.
    """
    places, starts = np.flatnonzero(is_target), histories.offsets[:-1]
    if not (last_targets and len(places)):
        return train_events, known
    first, stop = np.searchsorted(places, starts), np.searchsorted(places, starts + known)
    validation, test = (
        np.where(stop - first >= 2, places[(stop - n).clip(0)] - starts, known) for n in (last_targets, 1)
    )
    return validation, test if last_targets == 2 else known


def _file(users: pa.Table, events: int, splits: list[Split], new: bool, prefix: str) -> tuple[Part, bytes]:
    # Small row groups, so that a lane's stretch holds few bytes of other lanes.
    group_rows = max(min(_GROUP_EVENTS * len(users) // events, max(len(users) // 128, 64)), 1)
    sink = pa.BufferOutputStream()
    pq.write_table(users, sink, group_rows, use_dictionary=False, write_statistics=False, write_page_checksum=True)
    name = f"{prefix}-{'-'.join(splits) or 'short'}{'-new' * new}.parquet"
    return Part(name, len(users), events, group_rows, splits, new), sink.getvalue().to_pybytes()
