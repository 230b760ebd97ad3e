"""Turns one partition of the events, which holds whole users, into Parquet files of histories."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seqrec_dist.data import sql
from seqrec_dist.data.dataset import Part, Split
from seqrec_dist.jagged import Ints, Jagged
from seqrec_dist.storage import Location

_SPLITS: tuple[Split, ...] = ("train", "valid", "test")
_GROUP_EVENTS = 16_384


@dataclass(frozen=True)
class Partition:
    """`events` is a folder of Parquet with `user`, `user_hash`, `item` (its index), `time`, `place`."""

    number: int
    events: Location
    out: Location
    timed: bool
    shuffle_ties: bool


@dataclass(frozen=True)
class Written:
    """`items` and `train_counts` list the items that occur in training. `totals` add up over partitions."""

    parts: list[Part]
    digests: list[str]
    items: Ints
    train_counts: Ints
    totals: Counter[str]
    longest: int


def write_partition(partition: Partition) -> Written:
    events, duplicates = _ordered_events(partition)
    user = events["user"]
    changes = np.flatnonzero(pc.not_equal(user[1:], user[:-1]).to_numpy(zero_copy_only=False)) + 1
    histories = Jagged(events["item"].to_numpy(), np.concatenate([[0], changes, [len(user)]]))

    # Leave one out: the last event tests and the one before it validates, if a third is left to read.
    evaluated = histories.lengths >= 3
    train_events = histories.lengths - 2 * evaluated
    columns = {
        "user_id": user.take(histories.offsets[:-1]),
        "items": pa.ListArray.from_arrays(histories.offsets, events["item"]),
        "train_events": pa.array(train_events, pa.int32()),
        "test_at": pa.array(histories.lengths - evaluated, pa.int32()),
    }
    training = histories.cut(0, train_events)
    totals = Counter(
        duplicates=duplicates,
        train_events=len(training.values),
        train_targets=len(training.values) - int(np.count_nonzero(train_events)),
        repeats=len(training.values) - len(training.distinct().values),
    )
    if partition.timed:
        columns["times"] = pa.ListArray.from_arrays(histories.offsets, events["time"])
        totals["tied"] = int(
            np.count_nonzero((np.diff(events["time"].to_numpy()) == 0) & (np.diff(histories.owners) == 0))
        )

    parts, digests = _write_parts(pa.table(columns), np.stack([train_events >= 2, evaluated, evaluated], 1), partition)
    items, counts = np.unique(training.values, return_counts=True)
    return Written(parts, digests, items, counts, totals, int(histories.lengths.max()))


def _ordered_events(partition: Partition) -> tuple[pa.RecordBatch, int]:
    """The events by user and time, and how many repeats of the same user, item and time were dropped."""
    with TemporaryDirectory() as scratch, sql.connect(Path(scratch)) as db:
        rows = f"read_parquet({sql.paths(Path(file.path) for file in partition.events.files())})"
        (count,) = sql.one_row(db, f"SELECT count(*) FROM {rows}")
        if partition.timed:
            rows = f"(SELECT user, user_hash, item, time, min(place) AS place FROM {rows} GROUP BY ALL)"
        ties = "hash(user_hash, item, time), item" if partition.shuffle_ties else "place"
        events = db.sql(f"SELECT user, item, time FROM {rows} ORDER BY user_hash, user, time, {ties}").to_arrow_table()
    (batch,) = events.combine_chunks().to_batches()
    return batch, count - len(batch)


def _write_parts(users: pa.Table, has_target: np.ndarray, partition: Partition) -> tuple[list[Part], list[str]]:
    """A file for each set of splits that users have targets in. has_target: [users, splits]."""
    kinds = has_target @ (1 << np.arange(len(_SPLITS)))
    parts, digests = [], []
    for kind in np.unique(kinds).tolist():
        splits = [split for bit, split in enumerate(_SPLITS) if kind >> bit & 1]
        rows = users.filter(kinds == kind)
        events = pc.sum(pc.list_value_length(rows["items"])).as_py()
        # Small groups, so that a lane's window holds few bytes of other lanes.
        group_rows = max(min(_GROUP_EVENTS * len(rows) // events, max(len(rows) // 128, 64)), 1)
        sink = pa.BufferOutputStream()
        pq.write_table(rows, sink, group_rows, use_dictionary=False, write_statistics=False, write_page_checksum=True)
        content = sink.getvalue().to_pybytes()
        file = partition.out / f"users-{partition.number:05d}-{'-'.join(splits) or 'short'}.parquet"
        file.write(content)
        parts.append(Part(file.relative_to(partition.out.parent), len(rows), events, group_rows, splits))
        digests.append(hashlib.sha256(content).hexdigest())
    return parts, digests
