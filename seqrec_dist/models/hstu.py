"""HSTU (Zhai et al., ICML 2024): gated attention without a softmax, with biases for distance and elapsed time."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.core.event_columns import TIMES
from seqrec_dist.models.dot_product import DotProductModel
from seqrec_dist.models.encoder import BlockEncoder
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.linear import Linear
from seqrec_dist.ops.packing import Packing
from seqrec_dist.ops.tiling import Tile, Tiling

# A gap of s seconds falls in bin ⌊ln(s) / 0.301⌋. The last bin starts at 84 years.
_TIME_BINS, _BIN_WIDTH = 73, 0.301


class HSTU(DotProductModel):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        blocks = [HSTUBlock(settings, self.dropout) for _ in range(settings.layers)]
        norm = nn.Identity() if settings.temperature else nn.LayerNorm(settings.dim, eps=1e-6)
        self.encoder = HSTUEncoder(settings, self.dropout, blocks, norm)


class HSTUBlock(nn.Module):
    """`U, Q, K, V = SiLU(f1(LN(x)))`, `A = SiLU(QKᵀ + bias) / max_len`, then `x += f2(LN(AV) ⊙ U)`.

    The bias of two events is one learned number for their distance plus one for the time between them.
    """

    def __init__(self, settings: ModelSettings, dropout: Dropout) -> None:
        super().__init__()
        dim = settings.dim
        self.max_len = settings.max_len
        self.dropout = dropout
        self.norm = nn.LayerNorm(dim, eps=1e-6, elementwise_affine=False)
        self.gate, self.qkv, self.output = Linear(dim, dim), Linear(dim, 3 * dim), Linear(dim, dim)
        self.by_distance = nn.Parameter(0.02 * torch.randn(settings.max_len))
        self.by_time = nn.Parameter(0.02 * torch.randn(_TIME_BINS))
        for linear in (self.gate, self.qkv):
            nn.init.normal_(linear.weight, std=0.02)
            nn.init.zeros_(linear.bias)
        nn.init.xavier_uniform_(self.output.weight)

    def forward(self, x: Tensor, tiling: Tiling) -> Tensor:
        """[slots, dim] -> [the tiling's queries, dim]"""
        normal = self.norm(x)
        biases = (self.by_distance.unsqueeze(1) + self.by_time).flatten()
        attended = tiling.attend(F.silu(self.qkv(normal)), partial(self._attention, biases=biases))
        gated = self.norm(attended) * F.silu(self.gate(tiling.select(normal)))
        return tiling.select(x) + self.output(self.dropout(gated))

    def _attention(self, q: Tensor, k: Tensor, v: Tensor, tile: Tile, biases: Tensor) -> Tensor:
        """`AV` for one tile. q, k, v: [rows, heads, columns, head_width]. biases: [max_len * time bins]."""
        assert tile.relations is not None
        bias = biases.index_select(0, tile.relations.flatten()).view_as(tile.relations)
        return F.silu(q @ k.mT + (bias + tile.mask).to(q.dtype)) @ v / self.max_len


class HSTUEncoder(BlockEncoder):
    def tiling(self, packing: Packing) -> Tiling:
        return self.relate(Tiling.of(packing, self.heads), packing)

    def relate(self, tiling: Tiling, packing: Packing) -> Tiling:
        return tiling.with_relations(partial(_bias_index, packing))


def _bias_index(packing: Packing, tile: Tile) -> Tensor:
    """Which bias each pair of events has: `distance * time bins + time bin`.

    Time runs from a key's event to the query's. The authors' code measures it up to the target's, which a recommender
    does not know.
    """
    index = tile.differences(packing.positions).clamp(min=0) * _TIME_BINS
    if TIMES not in packing.columns:
        return index
    time_bin = tile.differences(packing.columns[TIMES]).clamp(min=1).float().log() / _BIN_WIDTH
    return index + time_bin.long().clamp(max=_TIME_BINS - 1)
