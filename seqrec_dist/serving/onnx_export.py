"""Writes a model for services without this package: an ONNX encoder, and item vectors for any vector index."""

import io
import logging
import warnings
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.artifacts.weights import read_dense, read_rows
from seqrec_dist.errors import UserError
from seqrec_dist.models.model import Model, build_model
from seqrec_dist.ops.packing import Bucket, Packing
from seqrec_dist.ops.padding import Padding

ENCODER, TABLE, VECTORS = "encoder.onnx", "encoder.data", "item_vectors.npy"


class _Encoder(nn.Module):
    """Item numbers [batch, length], oldest first and padded on the left with -1 -> queries [batch, width].

    A model that reads times takes them likewise, in seconds.
    """

    table: Tensor

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        # A stand-in. The real table is written beside the graph, a chunk at a time.
        self.register_buffer("table", torch.rand(3, model.table_width, generator=torch.Generator()))

    def forward(self, items: Tensor, times: Tensor | None = None) -> Tensor:
        length = self.model.settings.max_len
        items = F.pad(items, (length, 0), value=-1)[:, -length:]
        times = None if times is None else F.pad(times, (length, 0))[:, -length:].flatten()
        columns = torch.arange(length).expand_as(items)
        gaps = (items < 0).sum(1, keepdim=True)
        starts = torch.minimum(columns, gaps)
        padding = Padding.of_left_padded(gaps, length) if self.model.settings.is_custom else None
        packing = Packing((Bucket(0, items.shape[0], length),), columns.flatten(), starts.flatten(), times, padding)
        queries = self.model(F.embedding(items.clamp(min=0).flatten(), self.table), packing)
        return queries.unflatten(0, (-1, length))[:, -1]


@torch.no_grad()
def write_export(saved: SavedModel, folder: Path) -> int:
    """Writes the encoder, its table and the item vectors into `folder`, and returns the vectors' width."""
    model = build_model(saved.model).eval()
    model.load_state_dict(read_dense(saved))
    width: int = model.keys(torch.zeros(1, model.table_width)).shape[1]
    with (folder / TABLE).open("wb") as table, (folder / VECTORS).open("wb") as vectors:
        header = {"descr": "<f4", "fortran_order": False, "shape": (saved.items, width)}
        np.lib.format.write_array_header_1_0(vectors, header)
        for file in saved.table:
            rows = read_rows(saved, file)
            table.write(rows.numpy().tobytes())
            vectors.write(model.keys(rows).numpy().tobytes())

    graph = _traced(_Encoder(model).eval())
    (stand_in,) = (tensor for tensor in graph.graph.initializer if tensor.name == "table")
    onnx.external_data_helper.set_external_data(stand_in, TABLE, 0, (folder / TABLE).stat().st_size)
    stand_in.ClearField("raw_data")
    stand_in.dims[0] = saved.items
    del graph.graph.value_info[:]  # they repeat the stand-in's shape
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    (folder / ENCODER).write_bytes(graph.SerializeToString())
    return width


def _traced(encoder: _Encoder) -> onnx.ModelProto:
    names = ["items", "times"] if encoder.model.settings.reads_times else ["items"]
    sizes = {name: {0: "batch", 1: "length"} for name in names}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):  # a failed trace prints its graph
        example = tuple(torch.zeros(2, 5, dtype=torch.int64) for _ in names)
        try:
            program = torch.onnx.export(
                encoder, example, input_names=names, output_names=["query"], dynamic_shapes=sizes, verbose=False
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
