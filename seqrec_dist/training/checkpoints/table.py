"""The table's blocks through `torch.distributed.checkpoint`.

The default planners make one item of a whole shard, and loading an item copies it. Blocks bound that copy.
"""

import io
import os
from collections import defaultdict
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


def save_table(table: ShardedTable, folder: Path) -> None:
    """Each worker writes its shard's blocks to its own local `folder`."""
    # The writer keeps every tensor of a file in memory until the file is closed, hence a file per block.
    writer = dcp.FileSystemWriter(folder, single_file_per_rank=False, sync_files=False)
    dcp.save({}, storage_writer=writer, planner=_SavePlanner(table), process_group=table.group.host)


def load_table(table: ShardedTable, folder: Location) -> None:
    """Fills this worker's shard, reading only the stored blocks that overlap it."""
    reader = dcp.FileSystemReader(folder.name)
    reader.fs = _Files(folder)
    dcp.load({}, storage_reader=reader, planner=_LoadPlanner(table), process_group=table.group.host)


def _chunks(table: ShardedTable) -> dict[MetadataIndex, Tensor]:
    """Each tensor of each block, by its name and its place in the whole table."""
    return {
        MetadataIndex(name, [block.items.start, 0]): tensor
        for block in table.blocks()
        for name, tensor in block.state.items()
    }


def _place(index: MetadataIndex, tensor: Tensor) -> ChunkStorageMetadata:
    assert index.offset is not None
    return ChunkStorageMetadata(index.offset, tensor.shape)


class _SavePlanner(dcp.DefaultSavePlanner):
    def __init__(self, table: ShardedTable) -> None:
        super().__init__(flatten_state_dict=False)
        self._chunks = _chunks(table)
        self._num_items = table.num_items

    def create_local_plan(self) -> dcp.SavePlan:
        items = []
        for index, tensor in self._chunks.items():
            whole = torch.Size([self._num_items, tensor.shape[1]])
            data = TensorWriteData(_place(index, tensor), TensorProperties(tensor.dtype), whole)
            items.append(dcp.WriteItem(index, WriteItemType.SHARD, tensor_data=data))
        return dcp.SavePlan(items)

    def resolve_data(self, write_item: dcp.WriteItem) -> Any:
        return self._chunks[write_item.index]


class _LoadPlanner(dcp.DefaultLoadPlanner):
    def __init__(self, table: ShardedTable) -> None:
        super().__init__(flatten_state_dict=False)
        self._chunks = _chunks(table)

    def create_local_plan(self) -> dcp.LoadPlan:
        assert self.metadata is not None
        stored: dict[str, Any] = self.metadata.state_dict_metadata
        places = defaultdict(list)
        for index, tensor in self._chunks.items():
            places[index.fqn].append(_place(index, tensor))
        reads = (create_read_items_for_chunk_list(name, stored[name], wanted) for name, wanted in places.items())
        return dcp.LoadPlan([item for items in reads for item in items])

    def lookup_tensor(self, index: MetadataIndex) -> Any:
        return self._chunks[index]


class _Files(FileSystem):
    """Serves the reader from a disk or an object store."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    @contextmanager
    def create_stream(self, path: str | os.PathLike[str], mode: str) -> Iterator[io.IOBase]:
        yield io.BytesIO((self._folder / Path(path).name).read())
