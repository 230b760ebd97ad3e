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


def normalize(vectors: Tensor, length: float = 1.0) -> Tensor:
    """`F.normalize(vectors) * length`. Its gradient takes half the time, since it divides no matrix."""
    return vectors * ((vectors * vectors).sum(1, keepdim=True).clamp(min=1e-24).rsqrt() * length)


def count_below(scores: Tensor, bounds: Tensor, overwrite: bool = False) -> Tensor:
    """`(scores < bounds).sum(1)`, as floats, which add several times as fast as booleans."""
    return torch.lt(scores, bounds, out=scores if overwrite else torch.empty_like(scores)).sum(1)
