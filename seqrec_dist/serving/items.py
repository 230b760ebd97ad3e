"""A table of items at serving time: today's products for a trained model, and conditions on the table's columns."""

import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.data.catalog import UNKNOWN_ITEM, find_ids, ids_like
from seqrec_dist.data.items.content import ItemFacts
from seqrec_dist.data.items.encoding import ContentEncoder
from seqrec_dist.data.items.kinds import title_column
from seqrec_dist.data.logs.columns import named
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

if TYPE_CHECKING:
    from seqrec_dist.data.logs.source import Log

_KEPT_CONDITIONS = 32


@dataclass(frozen=True)
class NewItems:
    """Items that a model was not trained with, which follow its own, and their content."""

    ids: pa.Array
    vectors: NDArray[np.float16]


@dataclass(frozen=True)
class ItemTable:
    """Rows, and the model's number for the item of each."""

    rows: pa.Table
    items: NDArray[np.int64]

    def titles(self, column: str | None) -> dict[int, str]:
        """Each item's text in this column, if the rows have that."""
        if column is None or len(found := named(column, self.rows.column_names)) != 1:
            return {}
        pairs = zip(self.items.tolist(), self.rows[found[0]].to_pylist(), strict=True)
        return {item: str(title) for item, title in pairs if title is not None}

    def meeting(self, where: str) -> NDArray[np.int64]:
        """The items whose rows meet a condition."""
        # Imported here, so that a model without a catalog loads without DuckDB.
        from seqrec_dist.data.logs import sql
        from seqrec_dist.data.logs.filters import Filter

        condition = Filter(where, "where")
        with TemporaryDirectory(prefix="seqrec-") as folder, sql.connect(Path(folder)) as db, sql.reading("the items"):
            db.register("items", self.rows.select(sorted(condition.columns(self.rows.column_names))))
            met = condition.condition(db, "items", sql.kinds_of(db, "items"), DataSettings())
            flags = db.sql(f"SELECT coalesce({met}, false) FROM items").to_arrow_table().column(0)
        return self.items[flags.to_numpy()]


def items_for(saved: SavedModel, newer: "Log | None") -> tuple[ItemTable, NewItems | None]:
    """The `newer` table if there is one, and else the model's own."""
    files = saved.item_files
    if newer:
        return newer_items(
            newer, saved.catalog.ids(), saved.item_facts, files.encoder() if files and saved.reads_content else None
        )
    if files is None:
        raise UserError("where needs a catalog, and the model was trained without one. Give it as data.items.")
    rows = files.table()
    listed = rows[files.facts.key].is_valid()
    return ItemTable(rows.filter(listed), np.flatnonzero(listed.to_numpy())), None


def newer_items(
    source: "Log", ids: pa.Array, facts: ItemFacts | None, encoder: ContentEncoder | None
) -> tuple[ItemTable, NewItems | None]:
    """A table for a model with these `ids`. If the model has an `encoder`, the table's other items join them."""
    from seqrec_dist.data.items.reading import read_items

    rows, _, own = read_items(source, ids, facts.key if facts else None, None, may_be_new=encoder is not None)
    items = find_ids(own, ids).astype(np.int64)
    if encoder is None:
        return ItemTable(rows.filter(items != UNKNOWN_ITEM), items[items != UNKNOWN_ITEM]), None
    fresh = items == UNKNOWN_ITEM
    if (new_ids := ids_like(own.filter(fresh), ids)).null_count:
        odd = own.filter(fresh).filter(new_ids.is_null())[0]
        raise UserError(f"{source.name} has the item {odd}, and the model's ids are whole numbers.")
    items[fresh] = len(ids) + np.arange(len(new_ids))
    columns = {}
    for name in encoder.kinds:
        if len(found := named(name, rows.column_names)) != 1:
            raise UserError(f"{source.name} lacks the column {name}, which the model reads.")
        columns[name] = rows[found[0]].filter(fresh)
    vectors = np.concatenate([np.zeros((0, encoder.width), np.float16), *encoder.encode(pa.table(columns))])
    return ItemTable(rows, items), NewItems(new_ids, vectors)


class ServedItems:
    """A loaded model's table of items, and those that were added since. The latest row of an item counts.

    The model's files are read at once, since its run may replace them.
    """

    def __init__(self, saved: SavedModel, ids: pa.Array) -> None:
        files, self._facts = saved.item_files, saved.item_facts
        self._ids = ids
        self._encoder = files.encoder() if files and saved.reads_content else None
        self._tables = [items_for(saved, None)[0]] if files else []
        self.meeting = lru_cache(_KEPT_CONDITIONS)(self._meeting)

    def add(self, items: Any) -> NewItems | None:
        from seqrec_dist.data.logs.source import find_further

        path, frame = (os.fspath(items), None) if isinstance(items, str | os.PathLike) else (None, items)
        source = find_further("items", path, frame, print)
        if source is None:
            raise UserError("add_items takes a table of items, or its path.")
        table, new = newer_items(source, self._ids, self._facts, self._encoder)
        self._ids = pa.concat_arrays([self._ids, new.ids]) if new else self._ids
        kept = ((old, ~np.isin(old.items, table.items)) for old in self._tables)
        self._tables = [
            *(
                old if rows.all() else ItemTable(old.rows.filter(rows), old.items[rows])
                for old, rows in kept
                if rows.any()
            ),
            table,
        ]
        self.meeting.cache_clear()
        vars(self).pop("titles", None)
        return new

    @cached_property
    def titles(self) -> dict[int, str]:
        return {
            item: title
            for table in self._tables
            for item, title in table.titles(
                self._facts.title if self._facts else title_column({}, table.rows.column_names)
            ).items()
        }

    def _meeting(self, where: str) -> NDArray[np.int64]:
        if not self._tables:
            raise UserError("where needs a catalog, and the model was trained without one. Give it to add_items.")
        return np.concatenate([table.meeting(where) for table in self._tables])
