"""A saved model's weights, as safetensors. Any number of workers can write or load them, a block at a time."""

import safetensors
import safetensors.torch
from torch import Tensor

from seqrec_dist.artifacts.saved_model import DENSE, Origin, SavedModel, TableFile
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.models.model import Model, build_model
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.tables.sharded import ShardedTable, write_rows


def save_model(folder: Location, model: Model, table: ShardedTable, origin: Origin) -> None:
    """Each worker writes its rows. The leader writes the dense weights and, when all are done, the index."""
    if table.group.leads:
        # Copies, since safetensors refuses tensors that share memory, as tied weights do.
        write_tensors(folder / DENSE, {name: tensor.clone() for name, tensor in model.state_dict().items()})
    files = []
    for block in table.blocks():
        start, stop = block.items.start, block.items.stop
        files.append(TableFile(f"table-{start:010d}-{stop:010d}.safetensors", start, stop))
        write_tensors(folder / files[-1].file, {"rows": block.weights})
    files = [file for written in table.group.gather(files) for file in written]
    if table.group.leads:
        SavedModel(folder, model.settings, table.num_items, origin, files).commit()


def write_tensors(file: Location, tensors: dict[str, Tensor]) -> None:
    file.write(safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def read_tensors(file: Location) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(file.read())
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise UserError(f"{file} is damaged or missing.") from error


def read_dense(saved: SavedModel) -> dict[str, Tensor]:
    return read_tensors(saved.folder / DENSE)


def read_rows(saved: SavedModel, file: TableFile) -> Tensor:
    return read_tensors(saved.folder / file.file)["rows"]


def read_weights(saved: SavedModel, model: Model, table: ShardedTable) -> None:
    """Loads the dense weights and this worker's rows, in place."""
    model.load_state_dict(read_dense(saved))
    for file in saved.table:
        if file.start < table.owned.stop and file.stop > table.owned.start:
            write_rows(table, file.start, read_rows(saved, file))


def load_scorer(saved: SavedModel, group: Group) -> Scorer:
    model = build_model(saved.model).to(group.device).requires_grad_(False)
    table = ShardedTable(saved.items, model.table_width, group)
    read_weights(saved, model, table)
    return Scorer(model, table).with_keys_kept()


def view_of(saved: SavedModel, dataset: Dataset) -> View:
    same = saved.origin.dataset == dataset.manifest.fingerprint
    return View.own(dataset) if same else View.through(saved.catalog, dataset)
