"""A saved model's weights, as safetensors. Any number of workers can write or load them, a block at a time."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import safetensors
import safetensors.torch
from torch import Tensor

from seqrec_dist.artifacts.saved_model import DENSE, INDEX, Origin, SavedModel, TableFile
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset, KnownTargets
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.models.model import Model, build_model
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.tables.sharded import ShardedTable, write_rows

# The subfolder that holds a new model while the files of an earlier one are overwritten.
_INTERIM = "next"


def save_model(
    folder: Location,
    model: Model,
    table: ShardedTable,
    origin: Origin,
    copied: Mapping[str, Location],
    subfolder: str | None = None,
) -> SavedModel:
    """Each worker writes its rows. The leader writes the dense weights, the `copied` files, and last the index."""
    group, saved = table.group, SavedModel(folder, model.settings, table.num_items, origin, [], subfolder=subfolder)
    files, checksums = [], {}
    if group.leads:
        for name, source in copied.items():
            source.copy_to(saved.file(name))
        # Copies, since safetensors refuses tensors that share memory, as tied weights do.
        dense = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        checksums[DENSE] = write_tensors(saved.file(DENSE), dense)
    for block in table.blocks():
        start, stop = block.items.start, block.items.stop
        name = f"table-{start:010d}-{stop:010d}.safetensors"
        files.append(TableFile(name, start, stop))
        checksums[name] = write_tensors(saved.file(name), {"rows": block.weights})
    saved = replace(
        saved,
        table=[file for written in group.gather(files) for file in written],
        checksums={name: checksum for written in group.gather(checksums) for name, checksum in written.items()},
    )
    if group.leads:
        saved.commit()
    return saved


def replace_model(
    folder: Location, model: Model, table: ShardedTable, origin: Origin, copied: Mapping[str, Location]
) -> None:
    """Saves a model such that `folder` holds a whole one at every moment, if it held one before.

    No file that the index names is overwritten. So the model is saved into a subfolder, and then under its own names.
    """
    group, names_in_use = table.group, False
    if group.leads:
        with suppress(UserError):  # no model, or a damaged one
            names_in_use = SavedModel.open(folder).subfolder is None
    if group.total(names_in_use)[0]:
        save_model(folder, model, table, origin, copied, _INTERIM)
        group.total(0)  # the leader has switched the index
    saved = save_model(folder, model, table, origin, copied)
    if group.leads:
        for child in folder.children():
            if child.name not in {INDEX, *copied, *saved.checksums}:
                child.remove()


def write_tensors(file: Location, tensors: dict[str, Tensor]) -> int:
    """Writes the file, and returns its CRC-32."""
    content = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    file.write(content)
    return zlib.crc32(content)


def read_tensors(file: Location) -> dict[str, Tensor]:
    return _tensors(file.read(), file)


def read_dense(saved: SavedModel) -> dict[str, Tensor]:
    return _tensors(saved.read(DENSE), saved.file(DENSE))


def read_rows(saved: SavedModel, file: TableFile) -> Tensor:
    return _tensors(saved.read(file.file), saved.file(file.file))["rows"]


def _tensors(content: bytes, file: Location) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged.") from error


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


def view_of(saved: SavedModel, dataset: Dataset, known: KnownTargets) -> View:
    same = saved.origin.dataset == dataset.manifest.fingerprint
    return View.own(dataset, known) if same else View.through(saved.catalog, dataset, known)
