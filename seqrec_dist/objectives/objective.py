"""A model and a loss as one module: from fetched rows to the summed loss."""

import math
import pkgutil

import torch
from torch import Tensor, nn

from seqrec_dist.batch import MicroBatch
from seqrec_dist.models.base import Model
from seqrec_dist.objectives.settings import LOSSES


class Objective(nn.Module):
    def __init__(self, model: Model, loss: str, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.model = model
        self.loss = pkgutil.resolve_name(LOSSES[loss])
        self.dtype = dtype

    def forward(self, rows: Tensor, part: MicroBatch) -> Tensor:
        """The loss summed over the part's targets. rows: [fetched items, table_width]."""
        mixed = self.dtype != torch.float32
        with torch.autocast(rows.device.type, self.dtype if mixed else None, enabled=mixed):
            queries = self.model(rows.index_select(0, part.inputs), part.packing)
        keys = self.model.keys(rows)

        if part.negatives.dim() == 1:
            dtype = torch.float32 if self.model.fp32_scores else self.dtype
            positive = (queries * keys.index_select(0, part.positives)).sum(1)
            negative = (queries.to(dtype) @ keys.index_select(0, part.negatives).to(dtype).T).float()
        else:
            candidates = torch.cat([part.positives.unsqueeze(1), part.negatives], dim=1)
            keys = keys.index_select(0, candidates.flatten()).unflatten(0, candidates.shape)
            scores = (queries.unsqueeze(1) * keys).sum(2)
            positive, negative = scores[:, 0], scores[:, 1:]
        # A negative that happens to be the target adds nothing to any loss.
        negative = negative.masked_fill(part.negatives == part.positives.unsqueeze(1), -math.inf)
        return self.loss(positive, negative).sum()
