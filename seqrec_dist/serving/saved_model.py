"""A model on disk: safetensors and Parquet under a JSON index. Any number of workers can load it."""

from dataclasses import asdict, dataclass
from typing import Any

import safetensors.torch

from seqrec_dist.models.base import Model
from seqrec_dist.storage import Location, read_versioned
from seqrec_dist.tables.sharded import ShardedTable

FORMAT_VERSION = 1
INDEX = "model.json"
DENSE = "dense.safetensors"
ITEMS = "items.parquet"


@dataclass(frozen=True)
class TableFile:
    file: str
    start: int
    stop: int


def write_weights(folder: Location, model: Model, table: ShardedTable) -> list[TableFile]:
    """Writes this worker's rows a chunk at a time, and from the leader the dense weights."""
    if table.group.leads:
        dense = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        (folder / DENSE).write(safetensors.torch.save(dense))
    files = []
    for rows in table.chunks():
        files.append(TableFile(f"table-{rows.start:010d}-{rows.stop:010d}.safetensors", rows.start, rows.stop))
        (folder / files[-1].file).write(safetensors.torch.save({"rows": table.weights[table.local(rows)].cpu()}))
    return files


def write_index(folder: Location, model: Model, table: ShardedTable, files: list[TableFile], **facts: Any) -> None:
    """Commits the model once every worker has given its `files`. `facts` tell where the model came from."""
    everyone = table.group.gather(files)
    index = {
        "format_version": FORMAT_VERSION,
        "model": asdict(model.settings),
        "items": table.catalog,
        "table_width": table.width,
        **facts,
        "table": [asdict(file) for written in everyone for file in written],
    }
    if table.group.leads:
        (folder / INDEX).write_json(index)


def read_weights(folder: Location, model: Model, table: ShardedTable) -> None:
    """Loads the dense weights and this worker's rows, in place."""
    index = read_versioned(folder / INDEX, FORMAT_VERSION)
    model.load_state_dict(safetensors.torch.load((folder / DENSE).read()))
    for file in (TableFile(**entry) for entry in index["table"]):
        if file.start < table.rows.stop and file.stop > table.rows.start:
            table.put(file.start, safetensors.torch.load((folder / file.file).read())["rows"])
