"""Causal softmax attention within each packed sequence.

The plain twin is PyTorch's own attention on each tile. On a CPU a fused kernel takes its place, and needs no tiles.
"""

from functools import partial

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.ops import fused
from seqrec_dist.ops.device import repays_a_kernel
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import Packing
from seqrec_dist.ops.tiling import Tile, Tiling

# The kernel's threads take pieces of about this many slots.
_PIECE = 128


def softmax_tiling(packing: Packing, heads: int) -> Tiling:
    """A tiling for `softmax_attention` alone, in which every slot is a query."""
    if not repays_a_kernel(packing.starts):
        return Tiling.of(packing, heads)
    starts, earlier = packing.starts.numpy(), np.zeros(len(packing.starts), np.int64)
    for first, rows, length in packing.buckets:
        here = slice(first, first + rows * length)
        earlier[here] = (np.arange(length) - starts[here].reshape(rows, length)).ravel()
    cuts = np.arange(0, len(earlier), _PIECE)
    pieces = np.append(cuts - earlier[cuts], len(earlier))
    longest = int(np.diff(pieces).max())
    return fused.Sequences([], heads, earlier=earlier[None].astype(np.float32), pieces=pieces, longest_piece=longest)


def softmax_attention(qkv: Tensor, tiling: Tiling, dropout: Dropout) -> Tensor:
    """`softmax(QKᵀ / √width) V` for each head, with dropout on the weights: [slots, 3 * dim] -> [queries, dim]."""
    if isinstance(tiling, fused.Sequences):
        return fused.as_one_node(partial(fused.attention, sequences=tiling, dropout=dropout), qkv.float())
    return tiling.attend(qkv, partial(plain_attention, rate=dropout.rate if dropout.active else 0.0))


def plain_attention(q: Tensor, k: Tensor, v: Tensor, tile: Tile, rate: float = 0.0) -> Tensor:
    """One tile's outputs. The tensors are [rows, heads, columns, head_width], and `rate` is dropout's."""
    scale, width = q.shape[3] ** -0.5, v.shape[3]
    if not q.is_cpu and width % 8:  # a GPU's fused kernels take no other widths
        q, k, v = (F.pad(x, (0, -width % 8)) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, tile.mask.to(q.dtype), rate, scale=scale)[..., :width]
