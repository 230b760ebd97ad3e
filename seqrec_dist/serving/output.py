"""Streams recommended lists to a file, in the format that `formats.output_format` gives."""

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
from seqrec_dist.serving.formats import output_format
from seqrec_dist.serving.lists import Lists

_SEPARATORS = {"csv": ",", "tsv": "\t"}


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
    kind = output_format(out.name)
    with TemporaryDirectory(prefix="seqrec-") as folder:
        # Both pyarrow and DuckDB take the compression from the file's ending.
        whole = Path(folder, "lists" + Path(out.name.lower()).suffix)
        draft = Path(folder, "draft") if kind in ("json", "jsonl") else whole
        writers: list[Any] = []
        with pa.output_stream(draft, compression="detect" if kind in _SEPARATORS else None) as stream:

            def append(table: pa.Table) -> None:
                if not writers:
                    writers.append(_writer(kind, stream, table.schema))
                if kind in _SEPARATORS:
                    table = pa.table(list(map(_inert, table.columns)), table.column_names)
                writers[0].write_table(table)

            try:
                yield append
            finally:
                for writer in writers:
                    writer.close()
        if draft != whole:
            _parquet_as_json(draft, whole, one_array=kind == "json")
        Location.parse(whole).copy_to(out)


def _writer(kind: str, stream: pa.NativeFile, schema: pa.Schema) -> Any:
    if kind not in _SEPARATORS:
        return pq.ParquetWriter(stream, schema)
    return pyarrow.csv.CSVWriter(stream, schema, write_options=pyarrow.csv.WriteOptions(delimiter=_SEPARATORS[kind]))


def _parquet_as_json(parquet: Path, target: Path, one_array: bool) -> None:
    from seqrec_dist.data.logs import sql  # the other formats need no DuckDB

    with sql.connect(parquet.parent) as db:
        rows = f"FROM read_parquet({sql.paths([parquet])})"
        db.execute(f"COPY ({rows}) TO {sql.text(target)} (FORMAT json, ARRAY {one_array})")


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Puts an apostrophe before text that a spreadsheet would run as a formula. A plain negative number is not one."""
    if column.type not in (pa.string(), pa.binary()):
        return column
    guarded = pc.replace_substring_regex(column, r"^(\s*[=+@-]|[\t\r])", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(column, r"^-\d+$"), column, guarded)
