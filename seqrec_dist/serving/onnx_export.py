"""Writes a model for services without this package: an ONNX encoder, and item vectors for any vector index."""

import io
import logging
import warnings
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.artifacts.weights import load_model, read_content, read_dense, read_table_file
from seqrec_dist.core.event_columns import TIMES, TYPES, Coding, types_of
from seqrec_dist.errors import UserError
from seqrec_dist.models.adjustment import Adjustment, Likeness
from seqrec_dist.models.model import Model
from seqrec_dist.ops.packing import Bucket, Packing
from seqrec_dist.ops.padding import Padding
from seqrec_dist.ranking.adjusted import with_weights
from seqrec_dist.ranking.content import FADING, key_columns, query_columns
from seqrec_dist.ranking.own_items import OWN_EVENTS, own_features

ENCODER, TABLE, VECTORS = "encoder.onnx", "encoder.data", "item_vectors.npy"


class _Encoder(nn.Module):
    """Item numbers [batch, length], oldest first and padded on the left with -1 -> queries [batch, width].

    The events' `columns` follow likewise, or as [1, 1] for one value throughout. A model that scores a user's own
    items apart also gives each event's item its boost, [batch, length].
    """

    table: Tensor

    def __init__(self, model: Model, adjustment: Adjustment | None, likeness: Likeness | None, beside: int) -> None:
        """A row of the table has `beside` further entries: any content with a `likeness`, then any for boosts."""
        super().__init__()
        self.likeness = likeness
        self.model = model
        self.adjustment = adjustment
        self.boosts = bool(adjustment and adjustment.own)
        self.columns = [TIMES] * (model.settings.reads_times or self.boosts) + list(model.codings)
        # A stand-in. The real table is written beside the graph, a chunk at a time.
        self.register_buffer("table", torch.rand(3, model.table_width + beside, generator=torch.Generator()))

    def forward(self, items: Tensor, *given: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        length, given_length = self.model.settings.max_len, items.shape[1]
        events = {
            name: F.pad(_spread(column, items), (length, 0))[:, -length:]
            for name, column in zip(self.columns, given, strict=True)
        }
        items = F.pad(items, (length, 0), value=-1)[:, -length:]
        columns = torch.arange(length).expand_as(items)
        gaps = (items < 0).sum(1, keepdim=True)
        starts = torch.minimum(columns, gaps)
        padding = Padding.of_left_padded(gaps, length) if self.model.settings.is_custom else None
        flat = {name: column.masked_fill(items < 0, 0).flatten() for name, column in events.items()}
        packing = Packing((Bucket(0, items.shape[0], length),), columns.flatten(), starts.flatten(), flat, padding)
        rows = F.embedding(items.clamp(min=0), self.table)
        queries = self.model(rows[:, :, : self.model.table_width].flatten(0, 1), packing).unflatten(0, (-1, length))[
            :, -1
        ]
        if self.likeness:
            fading = (torch.tensor([FADING**age for age in reversed(range(length))]) * (items >= 0)).unsqueeze(1)
            faded = (fading @ rows[:, :, self.model.table_width : -2 if self.boosts else None]).squeeze(1)
            queries = torch.cat([queries, query_columns(faded)], dim=1)
        if not self.adjustment:
            return queries
        if not self.boosts:
            return with_weights(queries, self.adjustment)
        boosts = self._boosts(queries, items, rows, events)
        return with_weights(queries, self.adjustment), F.pad(boosts, (given_length, 0))[:, -given_length:]

    def _boosts(self, queries: Tensor, items: Tensor, rows: Tensor, events: dict[str, Tensor]) -> Tensor:
        assert self.adjustment
        last = -min(OWN_EVENTS, items.shape[1])
        items, rows, times = items[:, last:], rows[:, last:], events[TIMES][:, last:]
        width = self.model.table_width
        keys = self.model.keys(rows[:, :, :width].flatten(0, 1)).unflatten(0, (-1, -last))
        keys = torch.cat([keys, key_columns(rows[:, :, width:-2], self.likeness)], dim=2) if self.likeness else keys
        scored = torch.cat([keys @ queries.unsqueeze(2), rows[:, :, -2:]], dim=2)
        types = events[TYPES][:, last:] if TYPES in events else 0 * items
        features = own_features(items, types, times, scored, len(types_of(self.model.codings)))
        return (features * torch.tensor(self.adjustment.own)).sum(2).masked_fill(items < 0, 0)


def _spread(column: Tensor, items: Tensor) -> Tensor:
    """`column.expand_as(items)`. A trace would take that for no change, since its example has the items' shape."""
    for axis in (0, 1):
        column = column.index_select(axis, torch.arange(items.shape[axis]).clamp(max=column.shape[axis] - 1))
    return column


@torch.no_grad()
def write_export(saved: SavedModel, folder: Path) -> dict[str, Any]:
    """Writes the encoder, its table and the item vectors into `folder`. Returns what `export.json` says of them."""
    model, adjustment = load_model(saved), saved.adjustment if saved.adjusted else None
    model.load_state_dict(read_dense(saved))
    content_width = saved.item_facts.width + 1 if saved.likeness and saved.item_facts else 0
    encoder = _Encoder(
        model, adjustment, saved.likeness, content_width + 2 * bool(adjustment and adjustment.own)
    ).eval()
    width: int = model.keys(torch.zeros(1, model.table_width)).shape[1] + content_width + 2 * saved.adjusted
    with (folder / TABLE).open("wb") as table, (folder / VECTORS).open("wb") as vectors:
        header = {"descr": "<f4", "fortran_order": False, "shape": (saved.items, width)}
        np.lib.format.write_array_header_1_0(vectors, header)
        for file in saved.table:
            tensors = read_table_file(saved, file)
            content = read_content(saved.item_files, saved.catalog, range(file.start, file.stop))
            rows = model.items(tensors["rows"], content)
            alike = [content] if content is not None and saved.likeness else []
            columns = [tensors["columns"]] if saved.adjusted else []
            table.write(torch.cat([rows, *alike, *columns * encoder.boosts], dim=1).numpy().tobytes())
            alike = [key_columns(content, saved.likeness)] if content is not None and saved.likeness else []
            vectors.write(torch.cat([model.keys(rows), *alike, *columns], dim=1).numpy().tobytes())
    model.tower = None  # the rows have it

    missing = {TIMES: np.zeros((1, 1), np.int64)} | {name: _missing(coding) for name, coding in saved.codings.items()}
    graph = _traced(encoder, [missing[name] for name in encoder.columns])
    # An input with an initializer may be left out. HSTU's accuracy rests on its times, so it must be given some.
    optional = [name for name in encoder.columns if name != TIMES or saved.model.name != "hstu"]
    graph.graph.initializer.extend(onnx.numpy_helper.from_array(missing[name], name) for name in optional)
    (stand_in,) = (tensor for tensor in graph.graph.initializer if tensor.name == "table")
    onnx.external_data_helper.set_external_data(stand_in, TABLE, 0, (folder / TABLE).stat().st_size)
    stand_in.ClearField("raw_data")
    stand_in.dims[0] = saved.items
    del graph.graph.value_info[:]  # they repeat the stand-in's shape
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    (folder / ENCODER).write_bytes(graph.SerializeToString())
    categories = {name: coding.values for name, coding in saved.codings.items() if coding.values is not None}
    return {"width": width, "inputs": ["items", *encoder.columns], "categories": categories}


def _missing(coding: Coding) -> NDArray[Any]:
    return coding.missing(1).astype(np.float32 if coding.values is None else np.int64).reshape(1, 1)


def _traced(encoder: _Encoder, like: list[NDArray[Any]]) -> onnx.ModelProto:
    """`like` has an array of the right type for each of the encoder's columns."""
    names, outputs = ["items", *encoder.columns], ["query", "boosts"][: 1 + encoder.boosts]
    axes = {0: "batch", 1: "length"}
    sizes = (axes, tuple({0: f"batch{n}", 1: f"length{n}"} for n in range(len(like)))) if like else (axes,)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):  # a failed trace prints its graph
        example = torch.zeros(2, 5, dtype=torch.int64), *(torch.from_numpy(one).repeat(2, 5) for one in like)
        try:
            program = torch.onnx.export(
                encoder, example, input_names=names, output_names=outputs, dynamic_shapes=sizes, verbose=False
            )
        except torch.onnx.OnnxExporterError as error:
            if not encoder.model.settings.is_custom:
                raise
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise UserError(
                f"torch.onnx cannot export model.name={encoder.model.settings.name}: {cause}\n"
                "Its forward must trace for any number of histories, so it cannot branch on a tensor's values."
            ) from error
    assert program is not None
    return program.model_proto
