"""HSTU (Zhai et al., ICML 2024)."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.models.base import PointModel
from seqrec_dist.models.encoder import Encoder
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.kernels import Linear
from seqrec_dist.ops.packing import Packing
from seqrec_dist.ops.tiling import Tile, Tiling

# A gap of s seconds falls in bucket ⌊ln(s) / 0.301⌋. The last bucket starts at 84 years.
_TIME_BUCKETS, _BUCKET_WIDTH = 73, 0.301
# SiLU is 0 here in every precision, while at -inf it is NaN.
_HIDDEN = -1e4


class Block(nn.Module):
    """`U, Q, K, V = SiLU(f1(LN(x)))`, `A = SiLU(QKᵀ + bias) / max_len`, then `x += f2(LN(AV) ⊙ U)`.

    The bias of two events is one learned number for their distance plus one for the time between them.
    """

    def __init__(self, settings: ModelSettings, dropout: Dropout) -> None:
        super().__init__()
        dim, self.max_len, self.dropout = settings.dim, settings.max_len, dropout
        self.norm = nn.LayerNorm(dim, eps=1e-6, elementwise_affine=False)
        self.gate, self.qkv, self.output = Linear(dim, dim), Linear(dim, 3 * dim), Linear(dim, dim)
        self.by_distance = nn.Parameter(0.02 * torch.randn(settings.max_len))
        self.by_time = nn.Parameter(0.02 * torch.randn(_TIME_BUCKETS))
        for linear in (self.gate, self.qkv):
            nn.init.normal_(linear.weight, std=0.02)
            nn.init.zeros_(linear.bias)
        nn.init.xavier_uniform_(self.output.weight)

    def forward(self, x: Tensor, tiling: Tiling) -> Tensor:
        normal, biases = self.norm(x), (self.by_distance.unsqueeze(1) + self.by_time).flatten()
        attended = tiling.attend(F.silu(self.qkv(normal)), partial(self._mix, biases=biases))
        gated = self.norm(attended) * F.silu(self.gate(tiling.select(normal)))
        return tiling.select(x) + self.output(self.dropout(gated))

    def _mix(self, q: Tensor, k: Tensor, v: Tensor, tile: Tile, biases: Tensor) -> Tensor:
        assert tile.relations is not None
        bias = biases.index_select(0, tile.relations.flatten()).view_as(tile.relations)
        return F.silu(q @ k.mT + (bias + tile.mask).to(q.dtype)) @ v / self.max_len


class _Encoder(Encoder):
    def annotated(self, tiling: Tiling, packing: Packing) -> Tiling:
        tiles = []
        for tile in tiling.tiles:
            relations = tile.differences(packing.positions).clamp(min=0) * _TIME_BUCKETS
            if packing.times is not None:
                buckets = tile.differences(packing.times).clamp(min=1).float().log() / _BUCKET_WIDTH
                relations = relations + buckets.long().clamp(max=_TIME_BUCKETS - 1)
            tiles.append(replace(tile, mask=tile.mask.clamp(min=_HIDDEN), relations=relations))
        return replace(tiling, tiles=tiles)


class HSTU(PointModel):
    """Time runs from a key's event to the query's. The authors' code measures it up to the target's, which a
    recommender does not know.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        blocks = [Block(settings, self.dropout) for _ in range(settings.layers)]
        norm = nn.Identity() if settings.temperature else nn.LayerNorm(settings.dim, eps=1e-6)
        self.encoder = _Encoder(settings, self.dropout, blocks, norm)
