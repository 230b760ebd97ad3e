"""Operators on each entry or row, in the forms that are fastest on a CPU. Each docstring names its plain twin."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.ops.device import eager_on_cpu


def exp_(x: Tensor) -> Tensor:
    """`x.exp_()`. On a CPU `exp2` is several times as fast."""
    return x.mul_(math.log2(math.e)).exp2_()


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        derivative = exp_(x.clamp(max=0))
        ctx.save_for_backward(derivative)
        return torch.sub(derivative, 1).clamp_(min=x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * ctx.saved_tensors[0]


def elu(x: Tensor) -> Tensor:
    """`F.elu`. On a CPU `exp_` is several times as fast as its `expm1`, and the gradient needs no second one."""
    return _Elu.apply(x.contiguous()) if eager_on_cpu(x) and x.dtype == torch.float32 else F.elu(x)


def normalize(vectors: Tensor, length: float = 1.0, last: tuple[float, float] | None = None) -> Tensor:
    """`F.normalize(vectors) * length`. With `last=(a, b)` that leaves out the last entry `x`, which becomes `a x + b`.

    Training on a CPU takes one pass each way.
    """
    if eager_on_cpu(vectors) and vectors.requires_grad:
        return _Normalize.apply(vectors.contiguous(), length, last)
    x = vectors[:, :-1] if last else vectors
    directions = x * ((x * x).sum(1, keepdim=True).clamp(min=1e-24).rsqrt() * length)
    return torch.cat([directions, vectors[:, -1:] * last[0] + last[1]], 1) if last else directions


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, length: float, last: tuple[float, float] | None) -> Tensor:
        ctx.save_for_backward(vectors)
        ctx.length, ctx.last = length, last
        return _normalized(vectors, length, vectors[:0], last)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        last = ctx.last and (ctx.last[0], 0)
        return _normalized(ctx.saved_tensors[0], ctx.length, gradient.contiguous(), last), None, None


def _normalized(vectors: Tensor, length: float, gradient: Tensor, last: tuple[float, float] | None) -> Tensor:
    from seqrec_dist.ops.kernels import rows

    out = torch.empty_like(vectors)
    factor, offset = map(float, last or (0, 0))
    rows.normalize(vectors.detach().numpy(), gradient.numpy(), float(length), bool(last), factor, offset, out.numpy())
    return out
