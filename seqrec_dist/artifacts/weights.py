"""A saved model's weights, as safetensors. Any number of workers can write or load them, a block at a time."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.artifacts.saved_model import DENSE, INDEX, Origin, SavedModel, TableFile
from seqrec_dist.core.storage import Location
from seqrec_dist.data.catalog import Catalog
from seqrec_dist.data.dataset import Dataset, KnownTargets
from seqrec_dist.data.items.content import ItemFacts, ItemFiles
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.models.adjustment import Adjustment, Likeness
from seqrec_dist.models.model import Model, build_model
from seqrec_dist.ops.rows import appended
from seqrec_dist.ranking.adjusted import AdjustedScorer, columns_of_new_items
from seqrec_dist.ranking.content import Content, content_rows, new_content_rows
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.tables.sharded import ShardedTable, write_rows

# The subfolder that holds a new model while the files of an earlier one are overwritten.
_INTERIM = "next"


@dataclass(frozen=True)
class Fitted:
    """What is saved of a model besides its weights. The fields are those of `SavedModel`."""

    origin: Origin
    adjustment: Adjustment | None = None
    counted_until: int | None = None
    item_facts: ItemFacts | None = None


def save_model(
    folder: Location, scorer: Scorer, fitted: Fitted, copied: Mapping[str, Location], subfolder: str | None = None
) -> SavedModel:
    """Each worker writes its rows. The leader writes the dense weights, the `copied` files, and last the index."""
    model, table, group = scorer.model, scorer.table, scorer.group
    columns = scorer.item_columns if isinstance(scorer, AdjustedScorer) else None
    saved = SavedModel(folder, model.settings, table.num_items, fitted.origin, [], {}, subfolder, model.codings)
    saved = replace(
        saved, adjustment=fitted.adjustment, adjusted=columns is not None, counted_until=fitted.counted_until
    )
    saved = replace(saved, item_facts=fitted.item_facts, likeness=scorer.content.likeness if scorer.content else None)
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
        beside = {} if columns is None else {"columns": columns[start - table.owned.start : stop - table.owned.start]}
        checksums[name] = write_tensors(saved.file(name), {"rows": block.weights} | beside)
    saved = replace(
        saved,
        table=[file for written in group.gather(files) for file in written],
        checksums={name: checksum for written in group.gather(checksums) for name, checksum in written.items()},
    )
    if group.leads:
        saved.commit()
    return saved


def replace_model(folder: Location, scorer: Scorer, fitted: Fitted, copied: Mapping[str, Location]) -> None:
    """Saves a model such that `folder` holds a whole one at every moment, if it held one before.

    No file that the index names is overwritten. So the model is saved into a subfolder, and then under its own names.
    """
    group, names_in_use = scorer.group, False
    if group.leads:
        with suppress(UserError):  # no model, or a damaged one
            names_in_use = SavedModel.open(folder).subfolder is None
    if group.total(names_in_use)[0]:
        save_model(folder, scorer, fitted, copied, _INTERIM)
        group.total(0)  # the leader has switched the index
    saved = save_model(folder, scorer, fitted, copied)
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
    return read_table_file(saved, file)["rows"]


def read_table_file(saved: SavedModel, file: TableFile) -> dict[str, Tensor]:
    """The items' `rows`, and if the model is adjusted their `columns`."""
    return _tensors(saved.read(file.file), saved.file(file.file))


def _tensors(content: bytes, file: Location) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(content)
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged.") from error


def read_weights(saved: SavedModel, model: Model, table: ShardedTable) -> Tensor:
    """Loads the dense weights and this worker's rows, in place. Returns those items' columns, if they have any."""
    model.load_state_dict(read_dense(saved))
    owned, columns = table.owned, [torch.zeros(0, 2)]
    for file in saved.table:
        if file.start < owned.stop and file.stop > owned.start:
            tensors = read_table_file(saved, file)
            write_rows(table, file.start, tensors["rows"])
            if saved.adjusted:
                columns.append(tensors["columns"][max(owned.start - file.start, 0) : owned.stop - file.start].clone())
    return torch.cat(columns)


def read_content(files: ItemFiles | None, catalog: Catalog, items: range) -> Tensor | None:
    """The content of some items, as `ItemTower` takes it, if there is any."""
    return content_rows(files.vectors(items), catalog.train_counts(items)) if files and files.facts.width else None


def load_model(saved: SavedModel) -> Model:
    """The model without its weights."""
    return build_model(saved.model, codings=saved.codings, content=saved.reads_content).eval().requires_grad_(False)


def load_scorer(saved: SavedModel, group: Group, new_content: NDArray[np.float16] | None = None) -> Scorer:
    """`new_content` is that of further items, which follow the model's own."""
    model = load_model(saved).to(group.device)
    table = ShardedTable(saved.items + (0 if new_content is None else len(new_content)), model.table_width, group)
    columns, owned = read_weights(saved, model, table), table.owned
    content = read_content(saved.item_files, saved.catalog, range(saved.items)[owned.start : owned.stop])
    if content is not None and new_content is not None:
        added = new_content[max(owned.start - saved.items, 0) : max(owned.stop - saved.items, 0)]
        content = appended(content, new_content_rows(added))
        columns = torch.cat([columns, columns_of_new_items(len(added))])
    shard = None if content is None else Content(content.to(group.device), saved.likeness or Likeness())
    scorer = Scorer(model, table, shard)
    return (
        AdjustedScorer(scorer, saved.adjustment, columns) if saved.adjusted and saved.adjustment else scorer
    ).with_keys_kept()


def view_of(saved: SavedModel, dataset: Dataset, known: KnownTargets) -> View:
    same = saved.origin.dataset == dataset.manifest.fingerprint
    return View.own(dataset, known) if same else View.through(saved.catalog, dataset, known)
