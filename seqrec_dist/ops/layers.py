"""A linear layer with what follows it, and a layer norm. On a CPU each is a fused kernel, in fp32."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.ops.device import repays_a_kernel
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.linear import linear

# The kernel's blocks are cut for x86's vector registers. Above so many weights, a library's product is faster.
_MOST_WEIGHTS = 128 * 384 if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else 0
# PyTorch's own norm is as fast on wider rows, and quicker to call on fewer.
_WIDEST_NORM, _FEWEST_NORMS = 64, 3000
_NONE = np.empty((0, 0), np.float32)


def dense(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    relu: bool = False,
    dropout: Dropout | None = None,
    add: Tensor | None = None,
) -> Tensor:
    """`add + dropout(relu(F.linear(x, weight, bias)))` for a matrix `x`, with those parts that are asked for."""
    suits = repays_a_kernel(x) and weight.numel() <= _MOST_WEIGHTS and not (relu and add is not None)
    if suits and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        kept = dropout.factors((x.shape[0], weight.shape[0])) if dropout and dropout.active else _NONE
        return _Dense.apply(x, weight, bias, add, relu, kept)
    out = linear(x, weight, bias)
    out = F.relu(out) if relu else out
    out = dropout(out) if dropout else out
    return out if add is None else add + out


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`F.layer_norm` over the rows of a matrix."""
    if repays_a_kernel(x) and x.dtype == torch.float32 and x.shape[1] <= _WIDEST_NORM and x.shape[0] >= _FEWEST_NORMS:
        return _Norm.apply(x, weight, bias, eps)
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def _array(tensor: Tensor) -> Any:
    return np.ascontiguousarray(tensor.numpy(force=True))


# At these sizes a call of torch costs as much as a hundred rows. So the two keep NumPy's views for their gradients.
class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, add: Tensor | None, relu: bool, kept: Any) -> Tensor:
        from seqrec_dist.ops.kernels.layers import linear

        inputs, weights = _array(x), _array(weight)
        out = torch.empty(len(inputs), len(weights), dtype=x.dtype)
        outputs = out.numpy()
        linear(inputs, weights.T.copy(), _array(bias), relu, kept, _NONE if add is None else _array(add), outputs)
        ctx.arrays, ctx.adds = (inputs, weights, outputs if relu else _NONE, kept), add is not None
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from seqrec_dist.ops.kernels.layers import linear_backward

        inputs, weights = ctx.arrays[:2]
        found = np.empty_like(inputs), np.empty_like(weights), np.empty(len(weights), np.float32)
        linear_backward(*ctx.arrays, _array(gradient), *found)
        return *map(torch.from_numpy, found), gradient if ctx.adds else None, None, None


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        from seqrec_dist.ops.kernels.layers import norm

        inputs, out = _array(x), torch.empty(x.shape, dtype=x.dtype)
        ctx.arrays = inputs, _array(weight)[None], np.empty((len(inputs), 2), np.float32)
        norm(*ctx.arrays, _array(bias)[None], eps, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from seqrec_dist.ops.kernels.layers import norm_backward

        inputs = ctx.arrays[0]
        by_x, by_weights = np.empty_like(inputs), np.empty((2, inputs.shape[1]), np.float32)
        norm_backward(*ctx.arrays, _array(gradient), by_x, by_weights)
        return *map(torch.from_numpy, (by_x, *by_weights)), None
