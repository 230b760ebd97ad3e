"""Numbers the items, and splits the events into partitions that each hold whole users. Both work out of core."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from seqrec_dist.core.ragged import offsets_of
from seqrec_dist.data.catalog import UNKNOWN_ITEM
from seqrec_dist.data.logs import sql
from seqrec_dist.errors import UserError

MOST_ITEMS = 2**31 - 1
# A batch has this many events for each partition, so that writes stay large, but no more than fit in memory.
_WRITTEN_EVENTS, _MOST_BATCH_EVENTS = 2**13, 2**21


def number_items(db: sql.Database, file: Path) -> int:
    """Writes the distinct items in hash order, which spreads popular ones evenly over the table's shards."""
    query = "SELECT item FROM (SELECT DISTINCT item FROM known) ORDER BY hash(item::VARCHAR), item"
    (num_items,) = sql.one_row(db, f"COPY ({query}) TO {sql.text(file)} ({sql.SCRATCH})")
    if num_items > MOST_ITEMS:
        raise UserError(f"The log has {num_items:,} items, and the limit is {MOST_ITEMS:,}.")
    db.execute(
        f"CREATE VIEW items AS SELECT item, file_row_number::INTEGER AS index FROM read_parquet({sql.paths([file])})"
    )
    return int(num_items)


def split_users(db: sql.Database, count: int, place: str, columns: dict[str, str], scratch: Path) -> list[Path]:
    """Splits the events by ranges of the user's hash, so that the partitions in turn are in hash order.

    `place` and the further `columns` are SQL.
    Each file is an Arrow stream. Appending to those takes half the time of DuckDB's own partitioned `COPY`.
    """
    # A join on hashes takes a fraction of the time and memory of one on text. It is exact if no two items share one.
    (distinct,) = sql.one_row(db, "SELECT count(DISTINCT hash(item)) = count(*) FROM items")
    key = "hash(item)" if distinct else "item"
    # Items that are new in the test period get negative numbers, which tell them apart within a user's events.
    new_items = f"(hash(item::VARCHAR) % {MOST_ITEMS})::INTEGER"
    further = "".join(f"{value} AS {sql.name(name)}, " for name, value in columns.items())
    db.execute("SET preserve_insertion_order = false")
    events = db.sql(f"""
        SELECT user, hash(user::VARCHAR) AS hash, index AS item, time AS times, ({place})::BIGINT AS place,
            {further}((hash >> 32) * {count} >> 32)::INTEGER AS part
        FROM (
            FROM known LEFT JOIN (SELECT {key} AS key, index FROM items) ON {key} = key
            UNION ALL BY NAME
            SELECT later.*, coalesce(index, {UNKNOWN_ITEM} - {new_items}) AS index
            FROM later LEFT JOIN items USING (item)
        )
    """)
    files = [scratch / f"partition-{number}" for number in range(count)]
    for batch in events.to_arrow_reader(min(_WRITTEN_EVENTS * count, _MOST_BATCH_EVENTS)):
        _append(batch, files)
    return [file for file in files if file.exists()]


def _append(events: pa.RecordBatch, files: list[Path]) -> None:
    """Adds each event to the file of its `part`."""
    parts = events["part"].to_numpy().astype(np.min_scalar_type(len(files)))  # NumPy sorts small numbers by counting
    grouped, counts = events.drop_columns("part").take(np.argsort(parts, kind="stable")), np.bincount(parts)
    starts = offsets_of(counts)
    for part in np.flatnonzero(counts):
        with files[part].open("ab") as file:
            if not file.tell():
                file.write(grouped.schema.serialize())
            file.write(grouped.slice(starts[part], counts[part]).serialize())
