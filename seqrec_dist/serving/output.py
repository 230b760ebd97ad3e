"""Streams recommended lists to a Parquet or CSV file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from seqrec_dist.core.storage import Location
from seqrec_dist.serving.lists import Lists


def as_table(lists: Lists, user_ids: pa.Array, item_ids: pa.Array) -> pa.Table:
    user, place = np.nonzero(lists.items >= 0)
    columns = {
        "user_id": user_ids.take(user),
        "rank": (place + 1).astype(np.int32),
        "item_id": item_ids.take(lists.items[user, place]),
        "score": lists.scores[user, place],
        "popular": lists.popular[user],
    }
    table = pa.table(columns)
    return table.cast(pa.schema(f.with_type(pa.string()) if f.type == pa.large_string() else f for f in table.schema))


@contextmanager
def open_output(out: Location) -> Iterator[Callable[[pa.Table], None]]:
    """Gives a function that appends rows. `out` is replaced only when all of them are written."""
    is_csv = out.name.lower().endswith((".csv", ".csv.gz"))
    with TemporaryDirectory(prefix="seqrec-") as folder:
        draft = Path(folder, out.name.lower())
        writers: list[Any] = []
        with pa.output_stream(draft, compression="detect" if is_csv else None) as stream:

            def append(table: pa.Table) -> None:
                if not writers:
                    writers.append((pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(stream, table.schema))
                writers[0].write_table(
                    pa.table(list(map(_inert, table.columns)), table.column_names) if is_csv else table
                )

            try:
                yield append
            finally:
                for writer in writers:
                    writer.close()
        Location.parse(draft).copy_to(out)


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. A plain negative number is not one."""
    if column.type not in (pa.string(), pa.binary()):
        return column
    guarded = pc.replace_substring_regex(column, r"^(\s*[=+@-]|[\t\r])", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(column, r"^-\d+$"), column, guarded)
