"""Joins the table of `data.items` to a log's items, and writes the dataset's files for it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seqrec_dist.data.catalog import UNKNOWN_ITEM, find_ids, ids_like
from seqrec_dist.data.items.content import ItemFacts, ItemFiles, write_item_files
from seqrec_dist.data.items.encoding import ContentEncoder
from seqrec_dist.data.items.kinds import choose_kinds, title_column
from seqrec_dist.data.items.reading import read_items
from seqrec_dist.data.logs.source import Log
from seqrec_dist.data.settings import DataSettings

# The width of an item's content, and that in a catalog of more than so many items.
_WIDTH, _NARROW, _LARGE = 512, 256, 200_000


@dataclass(frozen=True)
class Joined:
    """`items` counts those of the log and of the table."""

    facts: ItemFacts
    items: int


def join_items(source: Log | ItemFiles, settings: DataSettings, item_column: str, ids: Path) -> Joined:
    """Writes the items' files beside `ids`, the file of the log's items, and adds the table's other items to that.

    The files of another dataset are read as that one did.
    """
    logged = pq.read_table(ids).column(0).combine_chunks()
    if isinstance(source, ItemFiles):
        table, facts = source.table(), source.facts
        table, encoder = table.filter(table[facts.key].is_valid()), source.encoder() if facts.width else None
    else:
        table, key, _ = read_items(source, logged, settings.item_key, item_column)
        kinds = choose_kinds(source.name, table, key, settings.item_features)
        width = (_WIDTH if len(table) <= _LARGE else _NARROW) if kinds else 0
        facts = ItemFacts(source.digest, key, title_column(kinds, table.column_names), kinds, width, 0, 0)
        encoder = ContentEncoder.fit(table, kinds, width) if kinds else None
    own = table[facts.key].combine_chunks()
    # Without content, an item that has no events could not be scored.
    rows = find_ids(add_ids(ids, own) if encoder else logged, own)
    write_item_files(ids.parent, table.take(pa.array(rows, mask=rows == UNKNOWN_ITEM)), encoder)
    return Joined(replace(facts, logged=len(logged), missing=int(np.count_nonzero(rows == UNKNOWN_ITEM))), len(rows))


def add_ids(file: Path, ids: pa.Array) -> pa.Array:
    """Appends those `ids` to the file of a log's items that it lacks, in the order of their text. Returns all."""
    logged = pq.read_table(file).column(0).combine_chunks()
    others = ids_like(ids.filter(find_ids(ids, logged) == UNKNOWN_ITEM), logged).drop_null()
    everything = pa.concat_arrays([logged, others.take(pc.sort_indices(others))])
    pq.write_table(pa.table({"item": everything}), file)
    return everything
