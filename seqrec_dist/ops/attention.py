"""Causal softmax attention within each packed sequence.

The plain twin is PyTorch's own attention on each tile. Training on a CPU takes one function with its own gradient.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.ops.device import eager_on_cpu
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.tiling import Tile, Tiling


def softmax_attention(qkv: Tensor, tiling: Tiling, dropout: Dropout) -> Tensor:
    """`softmax(QKᵀ / √width) V` for each head, with dropout on the weights: [slots, 3 * dim] -> [queries, dim]."""
    if eager_on_cpu(qkv) and type(tiling) is Tiling and tiling.slots is None:
        return _CpuAttention.apply(qkv, tiling, dropout)
    return tiling.attend(qkv, partial(plain_attention, rate=dropout.rate if dropout.active else 0.0))


def plain_attention(q: Tensor, k: Tensor, v: Tensor, tile: Tile, rate: float = 0.0) -> Tensor:
    """One tile's outputs. The tensors are [rows, heads, columns, head_width], and `rate` is dropout's."""
    scale, width = q.shape[3] ** -0.5, v.shape[3]
    if not q.is_cpu and width % 8:  # a GPU's fused kernels take no other widths
        q, k, v = (F.pad(x, (0, -width % 8)) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, tile.mask.to(q.dtype), rate, scale=scale)[..., :width]


class _CpuAttention(torch.autograd.Function):
    """PyTorch's fused CPU kernel has no dropout, and autograd over many small tiles takes longer than their work."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, tiling: Tiling, dropout: Dropout) -> Tensor:
        heads, dim, qkv = tiling.heads, qkv.shape[1] // 3, qkv.contiguous()
        ctx.tiling, ctx.scale, ctx.kept = tiling, (dim // heads) ** -0.5, []
        attended = qkv.new_zeros(len(qkv), dim)
        for tile in tiling.tiles:
            q, k, v = (_batched(view) for view in _qkv_views(qkv, tile, heads))
            mask = tile.mask.squeeze(1) if heads == 1 else tile.mask.expand(-1, heads, -1, -1).flatten(0, 1)
            weights = torch.baddbmm(mask, q, k.mT, alpha=ctx.scale).softmax(2)
            kept = dropout.mask(weights) if dropout.active else None
            view = _view(attended, tile, tile.columns, heads, dim)
            view.copy_(_like(torch.bmm(_times(weights, kept), v), view))
            if ctx.needs_input_grad[0]:
                ctx.kept.append((q, k, v, weights, kept))
        return attended

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        heads, dim, gradient = ctx.tiling.heads, gradient.shape[1], gradient.contiguous()
        total = gradient.new_zeros(len(gradient), 3 * dim)
        for tile, (q, k, v, weights, kept) in zip(ctx.tiling.tiles, ctx.kept, strict=True):
            by_output = _batched(_view(gradient, tile, tile.columns, heads, dim))
            by_weight = torch.bmm(by_output, v.mT)
            by_score = torch._softmax_backward_data(
                by_weight if kept is None else by_weight.mul_(kept), weights, 2, weights.dtype
            )
            by_q, by_k, by_v = _qkv_views(total, tile, heads)
            by_q.add_(_like(torch.bmm(by_score, k), by_q), alpha=ctx.scale)
            by_k.add_(_like(torch.bmm(by_score.mT, q), by_k), alpha=ctx.scale)
            by_v.add_(_like(torch.bmm(_times(weights, kept).mT, by_output), by_v))
        return total, None, None


def _view(x: Tensor, tile: Tile, columns: Any, heads: int, dim: int, part: int = 0) -> Tensor:
    """Of a contiguous [slots, parts * dim], one part's [rows, heads, columns, head_width], without 1 for one head."""
    (first, rows, length), line = tile.bucket, x.shape[1]
    count, offset = columns.stop - columns.start, x.storage_offset() + (first + columns.start) * line + part * dim
    if heads == 1:
        return x.as_strided((rows, count, dim), (length * line, line, 1), offset)
    return x.as_strided((rows, heads, count, dim // heads), (length * line, dim // heads, line, 1), offset)


def _qkv_views(qkv: Tensor, tile: Tile, heads: int) -> list[Tensor]:
    keys, dim = slice(0, tile.keys), qkv.shape[1] // 3
    return [_view(qkv, tile, columns, heads, dim, part) for part, columns in enumerate((tile.columns, keys, keys))]


def _times(weights: Tensor, kept: Tensor | None) -> Tensor:
    return weights if kept is None else weights * kept


def _batched(view: Tensor) -> Tensor:
    return view if view.dim() == 3 else view.flatten(0, 1)


def _like(batched: Tensor, view: Tensor) -> Tensor:
    return batched if view.dim() == 3 else batched.view(view.shape)
