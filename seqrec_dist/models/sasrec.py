"""SASRec (Kang and McAuley, ICDM 2018)."""

import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.batch import Packing
from seqrec_dist.models.base import Model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.models.transformer import Transformer, attention_bias


class SASRec(Model):
    """Scores the hidden state against the same table that the input reads.

    The paper takes their dot product. With a temperature, the score is their cosine divided by it.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.encoder = Transformer(settings, self.dropout, F.relu)

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        hidden: Tensor = self.encoder(rows, packing, attention_bias(packing))
        return F.normalize(hidden) / self.settings.temperature if self.settings.temperature else hidden

    def keys(self, rows: Tensor) -> Tensor:
        return F.normalize(rows) if self.settings.temperature else rows

    def likeness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return F.normalize(rows), F.normalize(rows)
