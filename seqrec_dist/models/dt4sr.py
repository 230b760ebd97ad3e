"""DT4SR (Fan, Liu, Wang, Zheng and Yu, CIKM 2021)."""

import torch
from torch import Tensor

from seqrec_dist.models.base import Model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.models.transformer import transformer
from seqrec_dist.ops.kernels import elu


class DT4SR(Model):
    """Items and histories are diagonal Gaussians. The score is minus their squared 2-Wasserstein distance.

    A table row is an item's mean followed by its covariance embedding, and each half has its own Transformer.
    With `z = [mean, √covariance]` the score is `2 z_s·z_i - ‖z_s‖² - ‖z_i‖²`.
    """

    towers = ("mean", "covariance")
    fp32_scores = True  # the three terms are large and nearly cancel

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.encoder = transformer(settings, self.dropout, elu, towers=2, on_qkv=True)

    def queries(self, states: Tensor) -> Tensor:
        z, norm = _gaussian(states)
        return torch.cat([2 * z, -norm, torch.ones_like(norm)], dim=1)

    def keys(self, rows: Tensor) -> Tensor:
        z, norm = _gaussian(self._as_candidates(rows))
        return torch.cat([z, torch.ones_like(norm), -norm], dim=1)

    def likeness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.queries(self._as_candidates(rows)), self.keys(rows)

    def variances(self, queries: Tensor) -> Tensor:
        return (queries[:, self.settings.dim : 2 * self.settings.dim] / 2).square()


def _gaussian(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """`z` [n, 2 * dim] and `‖z‖²` [n, 1]. ELU plus one makes the covariance positive."""
    mean, covariance = embeddings.chunk(2, dim=1)
    z = torch.cat([mean, (elu(covariance.contiguous()) + 1).clamp(min=1e-9).sqrt()], dim=1)
    return z, (z * z).sum(1, keepdim=True)
