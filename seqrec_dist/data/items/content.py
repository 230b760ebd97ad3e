"""The files in which a dataset or a model keeps its items' table and content. Row `i` of the first two is item `i`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from seqrec_dist.core.storage import Location
from seqrec_dist.data.catalog import read_rows_of
from seqrec_dist.data.items.encoding import ContentEncoder
from seqrec_dist.data.items.kinds import Kind
from seqrec_dist.data.parquet import open_parquet

TABLE, VECTORS, WORDS = "item_table.parquet", "content.parquet", "words.parquet"


@dataclass(frozen=True)
class ItemFacts:
    """What is known of the table of `data.items`.

    key, title: its columns of ids and of titles. kinds: those that the model reads, as vectors of this `width`.
    logged: the number of items that the log has. Those of the table alone follow them. missing: how many it lacks.
    """

    digest: str
    key: str
    title: str | None
    kinds: dict[str, Kind]
    width: int
    logged: int
    missing: int

    @classmethod
    def from_json(cls, content: dict[str, Any] | None) -> Self | None:
        return cls(**content) if content else None

    @property
    def files(self) -> list[str]:
        return [TABLE, VECTORS, WORDS] if self.width else [TABLE]


@dataclass(frozen=True)
class ItemFiles:
    folder: Location
    facts: ItemFacts

    def table(self, items: range | None = None, columns: list[str] | None = None) -> pa.Table:
        """The rows as they were given. An item that was not among them has nulls."""
        return read_rows_of(self.folder / TABLE, items, columns)

    def vectors(self, items: range) -> NDArray[np.float16]:
        column = read_rows_of(self.folder / VECTORS, items)["vector"].combine_chunks()
        entries = np.frombuffer(column.buffers()[1] or b"", np.float16).reshape(-1, self.facts.width)
        return entries[column.offset : column.offset + len(column)]

    def encoder(self) -> ContentEncoder:
        with open_parquet(self.folder / WORDS) as file:
            return ContentEncoder.from_table(file.read())


def write_item_files(folder: Path, table: pa.Table, encoder: ContentEncoder | None) -> None:
    pq.write_table(table, folder / TABLE, 1 << 16, write_page_checksum=True)
    if encoder:
        pq.write_table(encoder.as_table(), folder / WORDS, write_page_checksum=True)
        _write_vectors(folder / VECTORS, encoder.encode(table), encoder.width)


def _write_vectors(file: Path, chunks: Iterable[NDArray[np.float16]], width: int) -> None:
    """A vector is one value of bytes, which Parquet reads and writes many times as fast as a list of numbers."""
    schema = pa.schema([("vector", pa.binary(2 * width))])
    with pq.ParquetWriter(
        file, schema, use_dictionary=False, write_statistics=False, write_page_checksum=True
    ) as writer:
        for vectors in chunks:
            column = pa.Array.from_buffers(schema[0].type, len(vectors), [None, pa.py_buffer(vectors)])
            writer.write_batch(pa.record_batch([column], schema=schema))
