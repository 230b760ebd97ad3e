"""Runs a function as one compiled graph for each shape of its inputs. The plain twin is the function itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_SHAPES = 128


def compiled(function: Callable[..., Tensor], device: torch.device, backend: Any) -> Callable[..., Tensor]:
    """On a GPU the graphs are replayed as CUDA graphs, since a small model's step is bound by launching kernels."""
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, _MOST_SHAPES)
    mode = None if device.type == "cpu" else "reduce-overhead"
    graph = torch.compile(function, fullgraph=True, dynamic=False, backend=backend, mode=mode)

    def call(*arguments: Any) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return graph(*arguments).clone()  # a replay overwrites its last output

    return call
