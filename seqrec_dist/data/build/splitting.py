"""Numbers the items, and splits the events into partitions that each hold whole users. Both work out of core."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seqrec_dist.core.storage import Location
from seqrec_dist.data.catalog import UNKNOWN_ITEM
from seqrec_dist.data.logs import sql
from seqrec_dist.errors import UserError

MOST_ITEMS = 2**31 - 1
_BATCH_EVENTS = 2**18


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


def split_users(db: sql.Database, count: int, place: str, scratch: Path) -> list[Location]:
    """Splits the events by ranges of the user's hash, so that the partitions in turn are in hash order."""
    import pyarrow.dataset as ds  # takes a quarter of a second

    # A join on hashes takes a fraction of the time and memory of one on text. It is exact if no two items share one.
    (distinct,) = sql.one_row(db, "SELECT count(DISTINCT hash(item)) = count(*) FROM items")
    key = "hash(item)" if distinct else "item"
    db.execute("SET preserve_insertion_order = false")
    events = db.sql(f"""
        SELECT user, hash(user::VARCHAR) AS hash, index AS item, time, ({place})::BIGINT AS place,
            ((hash >> 32) * {count} >> 32)::INTEGER AS part
        FROM (
            FROM known LEFT JOIN (SELECT {key} AS key, index FROM items) ON {key} = key
            UNION ALL BY NAME
            SELECT later.*, coalesce(index, {UNKNOWN_ITEM}) AS index FROM later LEFT JOIN items USING (item)
        )
    """).to_arrow_reader(_BATCH_EVENTS)
    folder = scratch / "partitions"
    # Arrow writes partitions in half of DuckDB's time. It heeds no Ctrl-C, so this thread waits beside it.
    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(
            ds.write_dataset, events, folder, format="arrow", partitioning=["part"], max_partitions=count
        )
        try:
            writing.result()
        except KeyboardInterrupt:
            db.interrupt()
            raise
    return sorted(Location.parse(folder).children(), key=lambda part: int(part.name))
