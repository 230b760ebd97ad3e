"""The items of a dataset or a model: row `i` of its `items.parquet` is item `i`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_dist.core.id_text import WITH_DECIMALS
from seqrec_dist.core.ragged import Ints, offsets_of
from seqrec_dist.core.storage import Location
from seqrec_dist.data.parquet import open_parquet
from seqrec_dist.errors import UserError

# Stands for an item that a catalog lacks.
UNKNOWN_ITEM = -1
_STRETCH = 1 << 20


@dataclass(frozen=True)
class Catalog:
    file: Location
    size: int

    def train_counts(self, items: range | None = None) -> Ints:
        """How often each item occurs in training."""
        return np.asarray(self._column("train_count", items).to_numpy())

    def ids(self, items: range | None = None) -> pa.Array:
        ids = self._column("item_id", items)
        return (ids.cast(pa.large_string()) if ids.type == pa.string() else ids).combine_chunks()

    def ids_at(self, items: Ints) -> list[Any]:
        """The ids of a few sorted items, read a stretch of the catalog at a time."""
        ids = []
        for start in np.unique(items - items % _STRETCH).tolist():
            here = items[(items >= start) & (items < start + _STRETCH)]
            ids += self.ids(range(start, min(start + _STRETCH, self.size))).take(here - start).to_pylist()
        return ids

    def _column(self, name: str, items: range | None) -> pa.ChunkedArray:
        return read_rows_of(self.file, range(self.size) if items is None else items, [name]).column(0)


def read_rows_of(parquet: Location, rows: range | None, columns: list[str] | None = None) -> pa.Table:
    """Some consecutive rows of a file, or all."""
    with open_parquet(parquet) as file:
        starts = offsets_of(np.array([file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]))
        rows = range(starts[-1]) if rows is None else rows
        groups = np.flatnonzero((starts[:-1] < rows.stop) & (starts[1:] > rows.start))
        table = file.read_row_groups(groups.tolist(), columns)
    return table.slice(rows.start - starts[groups[0]] if len(groups) else 0, len(rows))


def ids_like(ids: pa.Array, others: pa.Array) -> pa.Array:
    """The ids in the type of the `others`. One that this cannot hold is null."""
    texts = id_texts(ids).cast(pa.large_string())
    if pa.types.is_integer(others.type):
        texts = pc.if_else(pc.match_substring_regex(texts, r"^(0|-?[1-9]\d{0,17})$"), texts, None)
    try:
        return texts.cast(others.type)
    except pa.ArrowInvalid as error:
        raise UserError(f"The items' ids do not fit the type of the log's, {others.type}: {error}") from error


def find_ids(ids: pa.Array, among: pa.Array) -> Ints:
    """Each id's place in `among`, or UNKNOWN_ITEM. Ids match by their text."""
    if ids.type != among.type or not pa.types.is_integer(ids.type):
        ids, among = id_texts(ids), id_texts(among)
    return np.asarray(pc.index_in(ids, among).fill_null(UNKNOWN_ITEM).to_numpy())


def id_texts(ids: pa.Array) -> pa.Array:
    """Ids as the bytes of the text by which they match."""
    if pa.types.is_floating(ids.type):  # Arrow would write large ones with an exponent
        ids = pa.array(map(str, ids.to_pylist()), pa.large_string())
    if pa.types.is_integer(ids.type):
        return ids.cast(pa.large_string()).cast(pa.large_binary())
    texts = ids.cast(pa.large_binary())
    some = pc.any(pc.match_substring(texts, ".0")).as_py()
    return pc.replace_substring_regex(texts, WITH_DECIMALS, r"\1") if some else texts
