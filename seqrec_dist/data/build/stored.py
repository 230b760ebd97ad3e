"""Keeps a log's events in its dataset and reads them back, so that another split of them needs no raw log."""

from pathlib import Path

from seqrec_dist.core.event_columns import FEATURE
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.attributes import Attributes
from seqrec_dist.data.logs.columns import Columns
from seqrec_dist.data.logs.events import Events
from seqrec_dist.data.logs.source import Files


def store_events(db: sql.Database, attributes: Attributes, place: str, target: Location, scratch: Path) -> None:
    """Writes the view `events` to `target`. The expression `place` orders a user's events with equal times."""
    draft, columns = scratch / "stored.parquet", ["user", "item", "time", f"({place})::BIGINT AS place"]
    db.execute(f"COPY (SELECT {', '.join([*columns, *attributes.columns])} FROM events) TO {sql.text(draft)}")
    Location.parse(draft).copy_to(target)


def read_stored_events(db: sql.Database, dataset: Dataset, scratch: Path) -> Events:
    """Defines the view `events` as `read_events` does: from the dataset's file of events, or else its histories."""
    manifest = dataset.manifest

    def rows(*names: str) -> str:
        _, files = Files("", dataset.folder, [dataset.folder / name for name in names]).on_disk(scratch)
        return f"read_parquet({sql.paths(files)}, hive_partitioning = false)"

    with sql.reading(str(dataset.folder)):
        if manifest.events_file:
            db.execute(f"CREATE VIEW events AS FROM {rows(manifest.events_file)}")
        else:
            file, time = scratch / "events.parquet", "NULL::BIGINT" if manifest.train_until is None else "unnest(times)"
            # A time cut stores some users a second time, with their test target.
            db.execute(f"""
                COPY (
                    SELECT {"" if manifest.cut is None else "DISTINCT"} user, item, time, place
                    FROM (
                        SELECT user_id AS user, unnest(items) AS index, {time} AS time,
                            generate_subscripts(items, 1) AS place
                        FROM {rows(*(part.file for part in manifest.parts))}
                    ) JOIN (SELECT item_id AS item, file_row_number AS index FROM {rows(manifest.items_file)})
                    USING (index)
                ) TO {sql.text(file)}
            """)
            db.execute(f"CREATE VIEW events AS FROM read_parquet({sql.paths([file])})")
        (count,) = sql.one_row(db, "SELECT count(*) FROM events")
    columns = Columns(str(manifest.columns["user"]), str(manifest.columns["item"]), manifest.columns["time"])
    features = tuple(name.removeprefix(FEATURE) for name in manifest.codings if name.startswith(FEATURE))
    attributes = Attributes(manifest.columns.get("event"), manifest.columns.get("weight"), features)
    return Events(count, columns, {}, manifest.own_times, attributes=attributes)
