"""Folders in which a log of changes says which rows count. Their Parquet files also hold the rows that were deleted."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.core.storage import Location
from seqrec_dist.errors import UserError

DELTA_LOG = "_delta_log"


def find_delta_table(path: str, files: Iterable[Location]) -> Location | None:
    """The Delta table that some of the files lie in, if any. Those of an Iceberg or Hudi table are refused."""
    parents = {file.parent for file in files if not file.name.lower().endswith((".csv", ".tsv", ".txt"))}
    parents |= {Location.parse(Path(parent.path).resolve()) for parent in parents if parent.is_local}
    folders = {replace(p, path=str(above)) for p in parents for above in (p.path, *PurePosixPath(p.path).parents)}
    for folder in sorted(folders):
        if folder.path != "." and "=" not in folder.name:  # one named like day=2024-01-01 is a partition
            with suppress(OSError):  # folders above the log may be closed to its reader
                if (folder / DELTA_LOG).is_folder():
                    return folder
                if kind := "Hudi" if (folder / ".hoodie").is_folder() else "Iceberg" if _is_iceberg(folder) else None:
                    raise UserError(
                        f"{path} lies in a table of {kind}, whose files include deleted rows. Export it to Parquet."
                    )
    return None


def _is_iceberg(folder: Location) -> bool:
    """Whether this is one of the two folders of an Iceberg table."""
    listed = (folder.parent / "metadata").children() if folder.name in ("data", "metadata") else []
    return any(".metadata.json" in file.name for file in listed)


def write_live_rows(table: Path, file: Path) -> None:
    """Writes a Delta table's present rows as Parquet."""
    if not find_spec("deltalake"):
        raise UserError(f"{table.name} is a Delta table. In the project's folder, run: pip install '.[delta]'")
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        opened = DeltaTable(table)
        # With one partition the order of the rows is the same each time.
        scan = opened.scan(session_config={"datafusion.execution.target_partitions": "1"})
        with pa.RecordBatchReader.from_stream(scan) as rows, pq.ParquetWriter(file, rows.schema) as writer:
            for batch in rows:
                writer.write_batch(batch)
    except (DeltaError, OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read the Delta table {table.name}: {error}") from error
