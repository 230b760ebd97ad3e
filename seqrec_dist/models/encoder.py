"""What all models' encoders share: scaled embeddings plus learned positions, a stack of blocks, and a last norm."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.core.ragged import Ints
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import Packing
from seqrec_dist.ops.tiling import Tiling


class Encoder(nn.Module):
    """`towers` independent networks run side by side, as one that is that many times as wide and has their heads.

    A block takes [slots, width] and a tiling, and returns the states at the tiling's queries.
    """

    def __init__(
        self, settings: ModelSettings, dropout: Dropout, blocks: Iterable[nn.Module], norm: nn.Module, towers: int = 1
    ) -> None:
        super().__init__()
        self.dropout, self.heads, self.scale = dropout, towers * settings.heads, math.sqrt(settings.dim)
        self.width, self.positions = towers * settings.dim, None
        if settings.positions:
            self.positions = nn.Embedding(settings.max_len, self.width)
            for tower in self.positions.weight.chunk(towers, dim=1):
                nn.init.xavier_uniform_(tower)
        self.blocks, self.norm = nn.ModuleList(blocks), norm

    def forward(self, rows: Tensor, packing: Packing, at: Ints | None = None, tiling: Tiling | None = None) -> Tensor:
        """The fp32 state in each slot, or only `at` some: [slots, table_width] -> [slots, width]."""
        x = rows if rows.shape[1] == self.width else rows[:, : self.width]
        if self.positions:
            x = self.positions.weight.index_select(0, packing.positions).add(x, alpha=self.scale)
        else:
            x = x * self.scale
        x = self.dropout(x)
        whole = len(self.blocks) if at is None else len(self.blocks) - 1
        if whole > 0:
            tiling = self.annotated(tiling or Tiling.of(packing, self.heads), packing)
        for index, block in enumerate(self.blocks):
            if at is not None and index == whole:
                tiling = self.annotated(Tiling.at(packing, self.heads, at), packing)
            x = block(x, tiling)
        return self.norm(x if self.blocks or at is None else x[torch.from_numpy(at)]).float()

    def annotated(self, tiling: Tiling, packing: Packing) -> Tiling:
        """With whatever the blocks need to know about pairs of events."""
        return tiling


class TowerNorm(nn.LayerNorm):
    """A layer norm for each tower."""

    def __init__(self, dim: int, towers: int) -> None:
        super().__init__(towers * dim, eps=1e-8)
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[1] == self.dim:
            return super().forward(input)
        normal = F.layer_norm(input.view(-1, self.dim), (self.dim,), eps=self.eps).view_as(input)
        return normal * self.weight + self.bias
