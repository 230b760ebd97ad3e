"""SASRec (Kang and McAuley, ICDM 2018): a causal Transformer over the history, scored against the item embeddings."""

import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.models.dot_product import DotProductModel
from seqrec_dist.models.encoder import BlockEncoder
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.attention import softmax_attention
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.layers import fused_block
from seqrec_dist.ops.tiling import Tiling
from seqrec_dist.ops.towers import TowerLinear, TowerNorm


class SASRec(DotProductModel):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        blocks = [SASRecBlock(settings, self.dropout) for _ in range(settings.layers)]
        self.encoder = BlockEncoder(settings, self.dropout, blocks, TowerNorm(settings.dim, towers=1))


class SASRecBlock(nn.Module):
    """`x += Attention(LN(x))`, then `x += FFN(LN(x))`.

    The paper's block has no output projection, and a feed-forward net of width `dim` that is not gated.
    """

    def __init__(self, settings: ModelSettings, dropout: Dropout, towers: int = 1) -> None:
        super().__init__()
        dim, hidden = settings.dim, settings.feed_forward * settings.dim
        self.dropout = dropout
        self.gated = settings.gated
        self.residual = settings.residual
        # A subclass may have other activations.
        self.as_in_the_paper = type(self) is SASRecBlock and self.residual and not (self.gated or settings.projection)
        self.attention_norm = TowerNorm(dim, towers)
        self.qkv = TowerLinear(dim, dim, towers, maps=3)
        self.projection = TowerLinear(dim, dim, towers) if settings.projection else None
        self.feed_forward_norm = TowerNorm(dim, towers)
        self.hidden = TowerLinear(dim, hidden, towers, maps=2 if settings.gated else 1)
        self.output = TowerLinear(hidden, dim, towers)

    def forward(self, x: Tensor, tiling: Tiling) -> Tensor:
        """[slots, width] -> [the tiling's queries, width]"""
        if self.as_in_the_paper:
            layers = self.attention_norm, self.qkv, self.feed_forward_norm, self.hidden, self.output
            if (out := fused_block(x, layers, tiling, self.dropout)) is not None:
                return out
        attended = softmax_attention(self.queries_keys_values(self.attention_norm(x)), tiling, self.dropout)
        skip = tiling.select(x) if self.residual else None
        if self.projection:
            x = self.projection(attended, dropout=self.dropout, add=skip).float()
        else:
            x = attended.float() if skip is None else skip + attended
        normal = self.feed_forward_norm(x)
        hidden = self._gated_layer(normal) if self.gated else self.hidden_layer(normal)
        return self.output(hidden, dropout=self.dropout, add=x if self.residual else None).float()

    def queries_keys_values(self, x: Tensor) -> Tensor:
        return self.qkv(x)

    def hidden_layer(self, x: Tensor) -> Tensor:
        return self.hidden(x, relu=True, dropout=self.dropout)

    def _gated_layer(self, x: Tensor) -> Tensor:
        gate, hidden = self.hidden(x).chunk(2, dim=1)
        return self.dropout(F.silu(gate) * hidden)
