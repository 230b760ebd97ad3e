"""What the models' encoders share: the input of scaled embeddings plus learned positions, and a stack of blocks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from seqrec_dist.core.ragged import Ints
from seqrec_dist.errors import UserError
from seqrec_dist.models.events import EventEmbedding
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.attention import softmax_tiling
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import Packing
from seqrec_dist.ops.rows import take_rows
from seqrec_dist.ops.tiling import RecordingTiling, Tiling


class Encoder(nn.Module, ABC):
    """From the rows of packed histories to a state after each event.

    `towers` independent networks run side by side, as one that is that many times as wide and has all their heads.
    """

    def __init__(self, settings: ModelSettings, dropout: Dropout, towers: int = 1) -> None:
        super().__init__()
        self.dropout = dropout
        self.width = towers * settings.dim
        self.scale = math.sqrt(settings.dim)
        self.positions = nn.Embedding(settings.max_len, self.width) if settings.positions else None
        self.events: EventEmbedding | None = None
        if self.positions:
            for tower in self.positions.weight.chunk(towers, dim=1):
                nn.init.xavier_uniform_(tower)

    def embed(self, rows: Tensor, packing: Packing) -> Tensor:
        """`Dropout(√dim · embedding + position + event)` for each slot: [slots, table_width] -> [slots, width]."""
        x = rows if rows.shape[1] == self.width else rows[:, : self.width]
        if self.positions:
            x = take_rows(self.positions.weight, packing.positions).add(x, alpha=self.scale)
        else:
            x = x * self.scale
        return self.dropout(x if self.events is None else x + self.events(packing))

    @abstractmethod
    def forward(self, rows: Tensor, packing: Packing, at: Ints | None = None) -> Tensor:
        """The fp32 state in each slot, or only `at` some: [slots, table_width] -> [slots, width]."""

    def attention_weights(self, rows: Tensor, packing: Packing) -> list[Tensor]:
        """Each block's [heads, query, key], for a packing of one row."""
        raise UserError("Only sasrec, dt4sr and hstu show their attention weights.")


class BlockEncoder(Encoder):
    """A stack of attention blocks, and a last norm.

    A block takes [slots, width] and a tiling, which says who attends to whom. It returns the states of the tiling's
    queries: all slots in training, and for the last block in ranking only each history's newest event.
    """

    def __init__(
        self, settings: ModelSettings, dropout: Dropout, blocks: Iterable[nn.Module], norm: nn.Module, towers: int = 1
    ) -> None:
        super().__init__(settings, dropout, towers)
        self.heads = towers * settings.heads
        self.blocks = nn.ModuleList(blocks)
        self.norm = norm

    def forward(self, rows: Tensor, packing: Packing, at: Ints | None = None) -> Tensor:
        x = self.embed(rows, packing)
        for block, tiling in zip(self.blocks, self._tilings(packing, at), strict=True):
            x = block(x, tiling)
        return self.norm(x if self.blocks or at is None else x[torch.from_numpy(at)]).float()

    def attention_weights(self, rows: Tensor, packing: Packing) -> list[Tensor]:
        x, recording = self.embed(rows, packing), RecordingTiling.of(packing, self.heads)
        for block in self.blocks:
            x = block(x, self.relate(recording, packing))
        return recording.weights

    def tiling(self, packing: Packing) -> Tiling:
        """The tiling in which every slot is a query."""
        return softmax_tiling(packing, self.heads)

    def relate(self, tiling: Tiling, packing: Packing) -> Tiling:
        """The tiling, with whatever the blocks need to know about each pair of events."""
        return tiling

    def _tilings(self, packing: Packing, at: Ints | None) -> list[Tiling]:
        """A tiling for each block. Only the last can leave out the slots that nobody asked for."""
        last = [self.relate(Tiling.at(packing, self.heads, at), packing)] if at is not None and self.blocks else []
        whole = len(self.blocks) - len(last)
        return [self.tiling(packing)] * whole + last if whole else last
