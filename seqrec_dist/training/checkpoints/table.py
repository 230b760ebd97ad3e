"""The table and its moments through `torch.distributed.checkpoint`, a chunk at a time.

The default planners make one item of a whole shard, and loading an item copies it. Chunks bound that copy.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.filesystem import FileSystem
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex, TensorProperties
from torch.distributed.checkpoint.planner import TensorWriteData, WriteItemType
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from seqrec_dist.core.storage import Location
from seqrec_dist.tables.sharded import ShardedTable


def save_table(state: dict[str, Tensor], table: ShardedTable, folder: Path) -> None:
    """`state` holds matrices with a row for each of the shard's. Each worker writes to its own local `folder`."""
    # The writer keeps every tensor of a file in memory until the file is closed, hence a file per chunk.
    writer = dcp.FileSystemWriter(folder, single_file_per_rank=False, sync_files=False)
    dcp.save(state, storage_writer=writer, planner=_SavePlanner(table), process_group=table.group.host)


def load_table(state: dict[str, Tensor], table: ShardedTable, folder: Location) -> None:
    """Fills `state` in place, reading only the chunks that overlap this shard."""
    reader = dcp.FileSystemReader(folder.name)
    reader.fs = _Files(folder)
    dcp.load(state, storage_reader=reader, planner=_LoadPlanner(table), process_group=table.group.host)


def _chunk(rows: range, width: int) -> ChunkStorageMetadata:
    return ChunkStorageMetadata(torch.Size([rows.start, 0]), torch.Size([len(rows), width]))


class _SavePlanner(dcp.DefaultSavePlanner):
    def __init__(self, table: ShardedTable) -> None:
        super().__init__(flatten_state_dict=False)
        self._table = table

    def create_local_plan(self) -> dcp.SavePlan:
        return dcp.SavePlan(
            [
                dcp.WriteItem(
                    MetadataIndex(name, chunk.offsets),
                    WriteItemType.SHARD,
                    tensor_data=TensorWriteData(
                        chunk, TensorProperties(tensor.dtype), torch.Size([self._table.catalog, tensor.shape[1]])
                    ),
                )
                for name, tensor in self.state_dict.items()
                for chunk in (_chunk(rows, tensor.shape[1]) for rows in self._table.chunks())
            ]
        )

    def resolve_data(self, write_item: dcp.WriteItem) -> Any:
        assert write_item.tensor_data is not None
        start, rows = write_item.tensor_data.chunk.offsets[0], write_item.tensor_data.chunk.sizes[0]
        return self.state_dict[write_item.index.fqn][self._table.local(range(start, start + rows))]


class _LoadPlanner(dcp.DefaultLoadPlanner):
    def __init__(self, table: ShardedTable) -> None:
        super().__init__(flatten_state_dict=False)
        self._rows = table.rows

    def create_local_plan(self) -> dcp.LoadPlan:
        assert self.metadata is not None
        stored: dict[str, Any] = self.metadata.state_dict_metadata
        reads = (
            create_read_items_for_chunk_list(name, stored[name], [_chunk(self._rows, tensor.shape[1])])
            for name, tensor in self.state_dict.items()
            if self._rows
        )
        return dcp.LoadPlan([item for items in reads for item in items])

    def lookup_tensor(self, index: MetadataIndex) -> Any:
        return self.state_dict[index.fqn]


class _Files(FileSystem):
    """Serves the reader from a disk or an object store."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    @contextmanager
    def create_stream(self, path: str | os.PathLike[str], mode: str) -> Iterator[io.IOBase]:
        yield io.BytesIO((self._folder / Path(path).name).read())
