"""Layers as fused kernels on NumPy arrays, and the one node of autograd that runs any of them, alone or chained.

A layer returns its output together with its backward pass. On a small batch a node of autograd costs as much as a
layer's arithmetic, so a chain of layers is far cheaper as one node. All arrays are contiguous and fp32.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.tiling import Tiling

Array = NDArray[np.float32]
# A layer's output, and a function from the gradient by it to those by the layer's arrays, in their order.
Computed = tuple[Array, Callable[..., tuple[Array, ...]]]
_NONE = np.empty((0, 0), np.float32)


@dataclass(frozen=True, kw_only=True)
class Sequences(Tiling):
    """In place of tiles, the attention kernel's view of a packing."""

    earlier: Array
    pieces: Ints
    longest_piece: int


def as_one_node(layer: Callable[..., Computed], *tensors: Tensor) -> Tensor:
    """Calls `layer` on the arrays of these tensors, under autograd."""
    return _Node.apply(layer, *tensors)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Callable[..., Computed], *tensors: Tensor) -> Tensor:
        out, ctx.gradients = layer(*map(_array, tensors))
        return torch.from_numpy(out)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *map(torch.from_numpy, ctx.gradients(_array(gradient)))


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _empty(rows: int, columns: int) -> Array:
    """A matrix that starts on a cache line, which NumPy's own need not."""
    memory = np.empty(rows * columns + 16, np.float32)
    first = -memory.ctypes.data % 64 // 4
    return memory[first : first + rows * columns].reshape(rows, columns)


def dense(
    x: Array, weight: Array, bias: Array, add: Array = _NONE, relu: bool = False, dropout: Dropout | None = None
) -> Computed:
    """`add + dropout(relu(x @ weight.T + bias))`, with the parts asked for. `relu` rules out `add`."""
    from seqrec_dist.ops.kernels import layers

    out = _empty(len(x), len(weight))
    kept = dropout.factors(out.shape) if dropout and dropout.active else _NONE
    layers.linear(x, weight.T.copy(), bias, relu, kept, add, out)
    rectified, adds = out if relu else _NONE, len(add) > 0

    def gradients(by_out: Array) -> tuple[Array, ...]:
        found = _empty(*x.shape), np.empty_like(weight), np.empty_like(bias)
        layers.linear_backward(x, weight, rectified, kept, by_out, *found)
        return (*found, by_out) if adds else found

    return out, gradients


def norm(x: Array, weight: Array, bias: Array, eps: float) -> Computed:
    """A layer norm of each row. Its backward pass can add a gradient that reached `x` by another way."""
    from seqrec_dist.ops.kernels import layers

    out, saved = _empty(*x.shape), (x, weight[None], np.empty((len(x), 2), np.float32))
    layers.norm(*saved, bias[None], eps, out)

    def gradients(by_out: Array, add: Array = _NONE) -> tuple[Array, ...]:
        by_x, by_weights = _empty(*x.shape), np.empty((2, len(weight)), np.float32)
        layers.norm_backward(*saved, by_out, add, by_x, by_weights)
        return by_x, by_weights[0], by_weights[1]

    return out, gradients


def attention(qkv: Array, sequences: Sequences, dropout: Dropout, add: Array = _NONE) -> Computed:
    """`add` plus causal softmax attention within each sequence. Its backward pass leaves `add` out."""
    from seqrec_dist.ops.kernels.attention import WINDOWS, attend, attend_backward
    from seqrec_dist.ops.kernels.vectors import LANES

    kept = dropout.factors((1, WINDOWS + LANES * sequences.longest_piece)) if dropout.active else _NONE
    out, saved = _empty(len(qkv), qkv.shape[1] // 3), (qkv, sequences.earlier, sequences.pieces, sequences.heads, kept)
    attend(*saved, add, out)

    def gradients(by_out: Array) -> tuple[Array, ...]:
        by_qkv = _empty(*qkv.shape)
        attend_backward(*saved, by_out, by_qkv)
        return (by_qkv,)

    return out, gradients


def block(x: Array, *weights: Array, eps: float, sequences: Sequences, dropout: Dropout) -> Computed:
    """SASRec's block as the paper has it, whose plain twin is `SASRecBlock`.

    `weights` are a weight and a bias for each of: a norm, queries with keys and values, a norm, and two dense layers.
    """
    first_norm, to_qkv, second_norm, to_hidden, to_output = zip(weights[::2], weights[1::2], strict=True)
    normal, back_first_norm = norm(x, *first_norm, eps)
    qkv, back_qkv = dense(normal, *to_qkv)
    attended, back_attention = attention(qkv, sequences, dropout, add=x)
    normal, back_second_norm = norm(attended, *second_norm, eps)
    hidden, back_hidden = dense(normal, *to_hidden, relu=True, dropout=dropout)
    out, back_output = dense(hidden, *to_output, add=attended, dropout=dropout)

    def gradients(by_out: Array) -> tuple[Array, ...]:
        flow, *by_output, _ = back_output(by_out)
        flow, *by_hidden = back_hidden(flow)
        by_attended, *by_second_norm = back_second_norm(flow, add=by_out)
        flow, *by_qkv = back_qkv(*back_attention(by_attended))
        return *back_first_norm(flow, add=by_attended), *by_qkv, *by_second_norm, *by_hidden, *by_output

    return out, gradients
