"""Prepares a raw log: maps the items, partitions the users, and commits the manifest last."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.data import sql
from seqrec_dist.data.dataset import MANIFEST, Dataset, Manifest
from seqrec_dist.data.events import read_events
from seqrec_dist.data.partition import Partition, write_partition
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.data.source import Source
from seqrec_dist.errors import UserError
from seqrec_dist.jagged import Ints
from seqrec_dist.storage import Location

PARTITION_EVENTS = 4_000_000
MOST_ITEMS = 2**31 - 1
# Each build has a folder of its own, so the manifest switches from one to the next in a single write.
_BUILD = re.compile(r"build-[0-9a-f]{12}")

Say = Callable[[str], None]


def reading_settings(settings: DataSettings) -> dict[str, Any]:
    """The settings that, with the log's content, decide the dataset."""
    return {key: value for key, value in asdict(settings).items() if key != "path"}


def prepare_log(source: Source, settings: DataSettings, out: Location, say: Say) -> Dataset:
    """Writes the dataset to `out`, unless it is already there."""
    recipe = (source.digest, reading_settings(settings))
    if (out / MANIFEST).is_file():
        found = Dataset.open(out)
        if (found.manifest.source, found.manifest.settings) == recipe and not found.missing_files():
            return found
    elif out.is_file() or any(not _BUILD.fullmatch(child.name) for child in out.children()):
        raise UserError(f"{out} exists and is not a prepared dataset. Choose an empty or new folder.")

    build = out / f"build-{hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:12]}"
    with TemporaryDirectory(prefix="seqrec-") as scratch:
        manifest = _build(source, settings, build, Path(scratch), say)
    manifest.write(out)
    for child in out.children():
        if _BUILD.fullmatch(child.name) and child != build:
            child.remove()
    return Dataset(out, manifest)


def _build(source: Source, settings: DataSettings, build: Location, scratch: Path, say: Say) -> Manifest:
    say(f"Reading {source.name}")
    with sql.connect(scratch) as db:
        events = read_events(db, source.name, source.local_files(scratch), settings, scratch)
        timed = events.columns.time is not None
        ties = settings.ties if timed else "file"
        if ties == "auto":
            ties = "shuffle" if _ties_follow_item_ids(db, events.count) else "file"
        catalog = _map_items(db, scratch / "items.parquet")
        folders = _partition(db, -(-events.count // PARTITION_EVENTS), scratch)

    parts, digests, longest = [], [], 0
    train_counts, totals = np.zeros(catalog, np.int64), Counter[str]()
    for number, folder in enumerate(folders):
        if len(folders) > 1:
            say(f"Writing histories: partition {number + 1} of {len(folders)}")
        written = write_partition(Partition(number, folder, build, timed, ties == "shuffle"))
        parts += written.parts
        digests += written.digests
        train_counts[written.items] += written.train_counts
        totals += written.totals
        longest = max(longest, written.longest)
    digests.append(_write_items(scratch / "items.parquet", train_counts, build / "items.parquet"))

    kept = sum(part.events for part in parts)
    return Manifest(
        users=sum(part.users for part in parts),
        items=catalog,
        events=kept,
        train_events=totals["train_events"],
        train_targets=totals["train_targets"],
        longest=longest,
        repeat_share=totals["repeats"] / max(totals["train_events"], 1),
        tied_share=totals["tied"] / kept,
        ties=ties,
        dropped=events.dropped | ({"same user, item and time": totals["duplicates"]} if totals["duplicates"] else {}),
        columns=asdict(events.columns),
        source=source.digest,
        settings=reading_settings(settings),
        fingerprint=hashlib.sha256("".join(digests).encode()).hexdigest(),
        items_file=f"{build.name}/items.parquet",
        parts=parts,
    )


def _ties_follow_item_ids(db: sql.Database, events: int) -> bool:
    """Whether the file lists a user's simultaneous events by item id, which would give the next item away."""
    pairs, *rising = sql.one_row(
        db,
        f"""SELECT count(*), count(*) FILTER (item > before),
                count(*) FILTER (try_cast(item AS HUGEINT) > try_cast(before AS HUGEINT)),
                count(*) FILTER (item < before),
                count(*) FILTER (try_cast(item AS HUGEINT) < try_cast(before AS HUGEINT))
            FROM (
                SELECT item::VARCHAR AS item, lag(item::VARCHAR) OVER (PARTITION BY user, time ORDER BY place) AS before
                FROM events WHERE hash(user::VARCHAR) % {-(-events // 1_000_000)} = 0
            ) WHERE item != before""",
    )
    # Fewer pairs than this could all rise by chance.
    return bool(pairs >= 8 and max(rising) >= 0.95 * pairs)


def _map_items(db: sql.Database, file: Path) -> int:
    """Writes the distinct items in hash order, which spreads popular ones evenly over the table's shards."""
    query = "SELECT item FROM (SELECT DISTINCT item FROM events) ORDER BY hash(item::VARCHAR), item"
    (catalog,) = sql.one_row(db, f"COPY ({query}) TO {sql.text(file)}")
    if catalog > MOST_ITEMS:
        raise UserError(f"The log has {catalog:,} items, and the limit is {MOST_ITEMS:,}.")
    db.execute(
        f"CREATE VIEW items AS SELECT item, file_row_number::INTEGER AS index FROM read_parquet({sql.paths([file])})"
    )
    return int(catalog)


def _partition(db: sql.Database, count: int, scratch: Path) -> list[Location]:
    """Splits the events by ranges of the user's hash, so that the partitions in turn are in hash order."""
    db.execute("SET preserve_insertion_order = false")
    db.execute(f"""
        COPY (
            SELECT user, hash(user::VARCHAR) AS user_hash, index AS item, time, place,
                (user_hash >> 32) * {count} >> 32 AS part
            FROM events JOIN items USING (item)
        ) TO {sql.text(scratch / "partitions")} (FORMAT parquet, PARTITION_BY part)
    """)
    return sorted(Location.parse(scratch / "partitions").children(), key=lambda folder: int(folder.name.split("=")[1]))


def _write_items(ids: Path, train_counts: Ints, target: Location) -> str:
    """Row `i` of the target is the item with index `i`. Returns the file's digest."""
    source, draft, done = pq.ParquetFile(ids), ids.with_name("counted.parquet"), 0
    schema = pa.schema([("item_id", source.schema_arrow[0].type), ("train_count", pa.int64())])
    with pq.ParquetWriter(draft, schema, write_page_checksum=True) as writer:
        for batch in source.iter_batches(1 << 20):
            writer.write_batch(pa.record_batch([batch[0], train_counts[done : done + len(batch)]], schema=schema))
            done += len(batch)
    Location.parse(draft).copy_to(target)
    with draft.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
