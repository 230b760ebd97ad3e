"""SASRec (Kang and McAuley, ICDM 2018)."""

import torch.nn.functional as F

from seqrec_dist.models.base import PointModel
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.models.transformer import transformer


class SASRec(PointModel):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.encoder = transformer(settings, self.dropout, F.relu)
