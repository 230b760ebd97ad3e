"""Prepares a raw log: maps the items, partitions the users, and commits the manifest last."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.core.event_columns import TYPES
from seqrec_dist.core.ragged import Ints
from seqrec_dist.core.storage import Location
from seqrec_dist.data.build.codings import code_columns
from seqrec_dist.data.build.item_table import add_ids, join_items
from seqrec_dist.data.build.ordering import PERIOD
from seqrec_dist.data.build.partition import Partition, Written, write_partition
from seqrec_dist.data.build.selection import order_of_ties, select_events
from seqrec_dist.data.build.splitting import number_items, split_users
from seqrec_dist.data.build.stored import read_stored_events, store_events
from seqrec_dist.data.build.tally import Tally
from seqrec_dist.data.build.targets import TargetRule
from seqrec_dist.data.dataset import FORMAT_VERSION, MANIFEST, Dataset, Manifest
from seqrec_dist.data.items.content import ItemFiles
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.events import Events, read_events
from seqrec_dist.data.logs.own_split import read_own_split
from seqrec_dist.data.logs.source import Log, OwnSplit, Source, WithItems
from seqrec_dist.data.settings import DataSettings, reading_settings
from seqrec_dist.errors import UserError

PARTITION_EVENTS = 2_000_000
_COPIES_AT_A_TIME = 8
# Each build has a folder of its own, so the manifest switches from one to the next in a single write.
_BUILD = re.compile(r"build-[0-9a-f]{12}")
# What orders a user's events with equal times. The shuffle goes by the ids and not the items' numbers, so that a longer
# log keeps the order, and with it the held-out events.
_PLACES = {
    "file": "place",
    "reverse": "-place",
    "shuffle": sql.stable_hash("user::VARCHAR || ' ' || item::VARCHAR || ' ' || time"),
}

Say = Callable[[str], None]
# Applies a function to each partition, somewhere, and gives the results in order.
RunTasks = Callable[[Callable[[Partition], Written], Iterable[Partition], Say], Iterator[Written]]


@dataclass(frozen=True)
class _Log:
    """Events to prepare. `read` defines their view in a database, given a scratch folder. `ties` is as in data.ties.

    The table of `items`, or a model's `known_ids`, add to the log's items.
    """

    name: str
    digest: str
    ties: str
    read: Callable[[sql.Database, Path], Events]
    items: Log | ItemFiles | None = None
    known_ids: pa.Array | None = None


def prepare_log(
    source: Source,
    settings: DataSettings,
    out: Location,
    run_tasks: RunTasks,
    say: Say,
    known_item: str | None = None,
    known_ids: pa.Array | None = None,
) -> Dataset:
    """Writes the dataset to `out`, unless it is already there. `known_item` is as for `read_events`.

    `known_ids` are those of a model with new items, which a test period may then have as targets.
    """
    events, items = (source.log, source.items) if isinstance(source, WithItems) else (source, None)
    own_split = isinstance(events, OwnSplit)
    if items is None and (settings.item_key or settings.item_features):
        raise UserError("data.item_key and data.item_features need a catalog. Give it as data.items.")
    if settings.split == "files" and not own_split:
        raise UserError("data.split=files needs data.valid_path or data.test_path.")
    if own_split and settings.split == "time":
        raise UserError("Held-out tables are a split of their own. Leave data.split=time out.")

    def read(db: sql.Database, scratch: Path) -> Events:
        if isinstance(events, OwnSplit):
            return read_own_split(db, events, settings, scratch, known_item)
        return read_events(db, events, settings, scratch, known_item)

    log = _Log(
        source.name, source.digest, source.ties if settings.ties == "auto" else settings.ties, read, items, known_ids
    )
    held_out = own_split and settings.split != "none"
    return _prepare(log, replace(settings, split="files") if held_out else settings, out, run_tasks, say)


def prepare_unsplit(dataset: Dataset, min_events: int, out: Location, run_tasks: RunTasks, say: Say) -> Dataset:
    """Writes a dataset to `out` in which all events that `dataset` stores train, unless it is already there."""
    settings, source = DataSettings(**dataset.manifest.settings).unsplit(min_events), dataset.manifest.source
    log = _Log(
        str(dataset.folder),
        source,
        "file",
        lambda db, scratch: read_stored_events(db, dataset, scratch),
        dataset.item_files,
    )
    return _prepare(log, settings, out, run_tasks, say)


def _prepare(log: _Log, settings: DataSettings, out: Location, run_tasks: RunTasks, say: Say) -> Dataset:
    recipe = (log.digest, reading_settings(settings))
    if (out / MANIFEST).is_file():
        found = Dataset.open(out)
        if (found.manifest.source, found.manifest.settings) == recipe and not found.missing_files():
            return found
    elif out.is_file() or any(not _BUILD.fullmatch(child.name) for child in out.children()):
        raise UserError(f"{out} exists and is not a prepared dataset. Choose an empty or new folder.")

    build = out / f"build-{hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:12]}"
    with TemporaryDirectory(prefix="seqrec-") as scratch:
        manifest = _build(log, settings, build, Path(scratch), run_tasks, say)
    return _commit(manifest, out)


def copy_dataset(dataset: Dataset, out: Location) -> Dataset:
    """The dataset in `out`, where nothing that happens to its own folder can change it."""
    if (out / MANIFEST).is_file():
        found = Dataset.open(out)
        if found.manifest.files == dataset.manifest.files and found.is_whole(dataset.manifest.fingerprint):
            return found
    with ThreadPoolExecutor(_COPIES_AT_A_TIME) as threads:
        list(threads.map(lambda name: _link_or_copy(dataset.folder / name, out / name), dataset.manifest.files))
    return _commit(replace(dataset.manifest, format_version=FORMAT_VERSION), out)


def _link_or_copy(file: Location, target: Location) -> None:
    """A hard link takes no room, and is safe since a dataset's files are replaced and never written to."""
    if file.is_local and target.is_local:
        with suppress(OSError):  # on another disk, say
            target.parent.make_folder()
            os.link(os.path.realpath(file.path), target.path)
            return
    file.copy_to(target)


def _commit(manifest: Manifest, out: Location) -> Dataset:
    """Switches `out` to the manifest's files, and removes those of other builds."""
    manifest.write(out)
    dataset = Dataset(out, manifest)
    for child in out.children():
        if _BUILD.fullmatch(child.name) and child != dataset.catalog.file.parent:
            child.remove()
    return dataset


def _build(
    log: _Log, settings: DataSettings, build: Location, scratch: Path, run_tasks: RunTasks, say: Say
) -> Manifest:
    with sql.connect(scratch) as db, sql.progress(db, say):
        say(f"Reading {log.name}")
        events = log.read(db, scratch)
        selection = select_events(db, events, settings, scratch)
        ties = "file" if events.columns.time is None else log.ties
        if ties == "auto":
            ties = order_of_ties(db, selection.known) if events.own_times else "file"
        place = _PLACES[ties]
        if ties == "shuffle" and events.attributes.event:  # a view and its purchase in one second keep their order
            place = f"({place} >> 20 << 20) + place % {1 << 20}"
        coded = code_columns(db, events.attributes, settings, selection.known)
        targets = TargetRule.of(settings, coded.codings.get(TYPES))
        count = -(-max(selection.known, selection.later // 2) // PARTITION_EVENTS)
        step = say if count > 1 else lambda text: None
        step("Numbering the items")
        num_items = number_items(db, scratch / "items.parquet")
        joined = log.items and join_items(log.items, settings, events.columns.item, scratch / "items.parquet")
        if joined or log.known_ids is not None:
            num_items = joined.items if joined else len(add_ids(scratch / "items.parquet", log.known_ids))
        step(f"Splitting the users into {count} partitions")
        period = {PERIOD: f"({selection.period})::TINYINT"} if selection.period else {}
        files = split_users(db, count, place, coded.expressions | period, scratch)
        keeps_all = selection.known == events.count and not (coded.expressions or selection.period)
        events_file = None if keeps_all else f"{build.name}/events.parquet"
        if events_file:
            store_events(db, events.attributes, place, build.parent / events_file, scratch)

    valid_period = selection.valid_cut is not None or 1 in events.periods
    last_targets = {"leave_one_out": 2, "none": 0}.get(settings.split, 0 if valid_period else 1)
    partitions = (
        Partition(f"{build.name}/users-{number:05d}", file.read_bytes(), last_targets, targets, events.own_times)
        for number, file in enumerate(files)
    )
    step("Writing the histories")
    parts, digest, tally = [], hashlib.sha256(), Tally(num_items)
    results = run_tasks(write_partition, partitions, say) if count > 1 else map(write_partition, partitions)
    for done, written in enumerate(results, 1):
        for part, content in written.files:
            (build.parent / part.file).write(content)
            parts.append(part)
            digest.update(content)
        tally.add(written)
        if done * 10 // count > (done - 1) * 10 // count:
            step(f"  {done / count:.0%}")
    digest.update(_write_items(scratch / "items.parquet", tally.train_counts, build / "items.parquet"))
    for name in joined.facts.files if joined else ():
        digest.update(_publish(scratch / name, build / name))
    if coded.codings:
        digest.update(json.dumps({name: asdict(coding) for name, coding in coded.codings.items()}).encode())

    dropped = events.dropped | selection.dropped | tally.dropped
    attributes = {"event": events.attributes.event, "weight": events.attributes.weight}
    return Manifest(
        **tally.facts(coded.codings.get(TYPES)),
        items=num_items,
        cut=selection.cut,
        valid_cut=selection.valid_cut,
        valid_period=valid_period and settings.split != "none",
        ties=ties,
        dropped={reason: rows for reason, rows in dropped.items() if rows},
        columns=asdict(events.columns) | {role: column for role, column in attributes.items() if column},
        codings=coded.codings,
        source=log.digest,
        settings=reading_settings(settings),
        fingerprint=digest.hexdigest(),
        items_file=f"{build.name}/items.parquet",
        parts=parts,
        events_file=events_file,
        own_times=events.own_times,
        item_facts=joined.facts if joined else None,
    )


def _write_items(ids: Path, train_counts: Ints, target: Location) -> bytes:
    """Row `i` of the target is the item with index `i`. Returns the file's digest."""
    source, draft, done = pq.ParquetFile(ids), ids.with_name("counted.parquet"), 0
    schema = pa.schema([("item_id", source.schema_arrow[0].type), ("train_count", pa.int64())])
    with pq.ParquetWriter(draft, schema, write_page_checksum=True) as writer:
        for batch in source.iter_batches(1 << 20):
            writer.write_batch(pa.record_batch([batch[0], train_counts[done : done + len(batch)]], schema=schema))
            done += len(batch)
    return _publish(draft, target)


def _publish(draft: Path, target: Location) -> bytes:
    """Copies a file into the dataset, and returns its digest."""
    Location.parse(draft).copy_to(target)
    with draft.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
