"""Reads a table with a row per item, and finds the column with its ids."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_dist.data.catalog import UNKNOWN_ITEM, find_ids, id_texts
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.columns import named, usual
from seqrec_dist.data.logs.forms import Rows, in_any_quoting
from seqrec_dist.data.logs.id_columns import id_expression
from seqrec_dist.data.logs.source import Log
from seqrec_dist.data.logs.unpack import is_json, is_parquet, unpack
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_SAMPLED_IDS = 20_000


def read_items(
    source: Log, known: pa.Array, key: str | None, likely: str | None, may_be_new: bool = False
) -> tuple[pa.Table, str, pa.Array]:
    """The table with one row per id, the name of its column of ids, and those ids.

    That column is `key`, or else the one that has the most of the `known` ids. Among equals it is the `likely` one.
    It must have some of them, unless it is named and all items `may_be_new`.
    """
    with TemporaryDirectory(prefix="seqrec-") as folder, sql.connect(scratch := Path(folder)) as db:
        root, files = unpack(*source.on_disk(scratch), scratch / "items", DataSettings())
        form = DataSettings(format="auto" if is_parquet(files[0]) or is_json(files[0]) else "csv")

        def read(rows: Rows) -> None:
            db.execute(f"CREATE OR REPLACE TABLE catalog AS {rows.query}")

        in_any_quoting(db, source.name, root, files, form, read)
        kinds = sql.kinds_of(db, "catalog")
        column = _id_column(db, source.name, kinds, known, key, likely, may_be_new)
        with sql.reading(source.name):
            ids = id_expression(db, "catalog", column, kinds[column], keep_null_words=True)
            table = db.sql(f"SELECT * REPLACE ({ids} AS {sql.name(column)}) FROM catalog").to_arrow_table()
            table = _without_repeats(db, source.name, table.filter(table[column].is_valid()), column)
    return table, column, table[column].combine_chunks()


def _id_column(
    db: sql.Database,
    name: str,
    kinds: dict[str, str],
    known: pa.Array,
    key: str | None,
    likely: str | None,
    may_be_new: bool,
) -> str:
    names = [name for name, kind in kinds.items() if sql.holds_single_values(kind)]
    if key is not None:
        if len(found := named(key, names)) != 1:
            raise UserError(f"{name} has no column named {key}. Its columns are: {', '.join(kinds)}.")
        if may_be_new:
            return found[0]
        names = found
    sample = known[:: -(-len(known) // _SAMPLED_IDS)]
    preferred = [*(named(likely, names) if likely else []), *(name for tier in usual("item", names) for name in tier)]

    def matches(column: str) -> int:
        values = db.sql(f"SELECT {sql.name(column)}::VARCHAR FROM catalog").to_arrow_table().column(0)
        return int(np.count_nonzero(find_ids(sample, values.drop_null().combine_chunks()) != UNKNOWN_ITEM))

    counts = {column: matches(column) for column in dict.fromkeys([*preferred, *names])}
    # Row numbers, counts and prices match small ids by chance. So a column that is named like an id goes first.
    for among in (preferred[:1] if likely and named(likely, names) else [], preferred, names):
        least = len(sample) / 5 if among is names and key is None else 0
        if among and counts[best := max(among, key=counts.__getitem__)] > max(max(counts.values()) / 2, least):
            return best
    raise UserError(
        f"No column of {name} has the item ids of the log or model, such as {known[0]}. "
        f"Its columns are: {', '.join(kinds)}. Check data.item, or name it with data.item_key."
    )


def _without_repeats(db: sql.Database, name: str, table: pa.Table, column: str) -> pa.Table:
    """Drops rows that repeat another. Rows with one id and other values are refused, since either could be right."""
    codes = pc.dictionary_encode(id_texts(table[column].combine_chunks())).indices.to_numpy()
    _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
    if len(firsts) == len(table):
        return table
    db.register("repeated", table.filter(counts[codes] > 1))
    differing = f"SELECT {sql.name(column)} FROM (SELECT DISTINCT * FROM repeated) GROUP BY 1 HAVING count(*) > 1"
    if example := db.execute(f"{differing} ORDER BY 1 LIMIT 1").fetchall():
        raise UserError(f"{name} has rows that differ for the item {example[0][0]}. Keep one row for each item.")
    return table.take(firsts)
