"""A linear layer with what follows it, and SASRec's block. Narrow ones in fp32 on a CPU run as fused kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.ops import fused
from seqrec_dist.ops.device import repays_a_kernel
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.linear import linear
from seqrec_dist.ops.tiling import Tiling

# The kernel's blocks are cut for x86's vector registers. Above so many weights, a library's product is faster.
_MOST_WEIGHTS = 128 * 384 if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else 0


def dense(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    relu: bool = False,
    dropout: Dropout | None = None,
    add: Tensor | None = None,
) -> Tensor:
    """`add + dropout(relu(F.linear(x, weight, bias)))` for a matrix `x`, with those parts that are asked for."""
    if _suits_kernels(x, weight) and not (relu and add is not None):
        tensors = (x, weight, bias) if add is None else (x, weight, bias, add)
        return fused.as_one_node(partial(fused.dense, relu=relu, dropout=dropout), *tensors)
    out = linear(x, weight, bias)
    out = F.relu(out) if relu else out
    out = dropout(out) if dropout else out
    return out if add is None else add + out


def fused_block(x: Tensor, layers: Sequence[Any], tiling: Tiling, dropout: Dropout) -> Tensor | None:
    """`fused.block` with the weights of these five modules, or None where they must be called one by one.

    That is so if one has hooks, as under ZeRO 3, where they gather its weights.
    """
    if not isinstance(tiling, fused.Sequences) or any(
        each._forward_pre_hooks or each._forward_hooks for each in layers
    ):
        return None
    weights = [weight for layer in layers for weight in (layer.weight, layer.bias)]
    if not _suits_kernels(x, *weights[2::2]):
        return None
    return fused.as_one_node(partial(fused.block, eps=layers[0].eps, sequences=tiling, dropout=dropout), x, *weights)


def _suits_kernels(x: Tensor, *weights: Tensor) -> bool:
    narrow = repays_a_kernel(x) and all(weight.numel() <= _MOST_WEIGHTS for weight in weights)
    return narrow and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
