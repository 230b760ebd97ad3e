"""Runs an objective as one compiled graph for each of the few batch shapes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.ops.packing import MicroBatch

_MOST_SHAPES = 128


def compile_step(objective: torch.nn.Module, device: torch.device, backend: str = "inductor") -> None:
    """On a GPU the graphs are replayed as CUDA graphs, since a small model's step is bound by launching kernels."""
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MOST_SHAPES)
    mode = "reduce-overhead" if device.type == "cuda" else None
    graph = torch.compile(objective.forward, fullgraph=True, dynamic=False, backend=backend, mode=mode)

    def forward(rows: Tensor, part: MicroBatch, shard: Tensor | None = None) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        # The number of fetched rows differs in each step, and the number of lookups bounds it unless passes share them.
        padded = F.pad(rows, (0, 0, 0, -len(rows) % len(part.lookups)))
        return graph(padded, part).clone()  # a replay overwrites its last output

    objective.forward = forward
