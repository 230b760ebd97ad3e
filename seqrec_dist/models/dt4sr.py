"""DT4SR (Fan, Liu, Wang, Zheng and Yu, CIKM 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.batch import Packing
from seqrec_dist.models.base import Model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.models.transformer import Transformer, attention_bias


class DT4SR(Model):
    """Items and histories are diagonal Gaussians. The score is minus their squared 2-Wasserstein distance.

    A table row is an item's mean followed by its covariance embedding, and each half has its own Transformer.
    With `z = [mean, √covariance]` the score is `2 z_s·z_i - ‖z_s‖² - ‖z_i‖²`.
    """

    towers = 2
    fp32_scores = True  # the three terms are large and nearly cancel

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.mean = Transformer(settings, self.dropout, F.elu, qkv_activation=F.elu)
        self.covariance = Transformer(settings, self.dropout, F.elu, qkv_activation=F.elu)

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        mean, covariance = rows.chunk(2, dim=1)
        bias = attention_bias(packing)
        return _query(*_gaussian(self.mean(mean, packing, bias), self.covariance(covariance, packing, bias)))

    def keys(self, rows: Tensor) -> Tensor:
        z, norm = _gaussian(*rows.chunk(2, dim=1))
        return torch.cat([z, torch.ones_like(norm), -norm], dim=1)

    def likeness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return _query(*_gaussian(*rows.chunk(2, dim=1))), self.keys(rows)

    def variances(self, queries: Tensor) -> Tensor:
        return (queries[:, self.settings.dim : 2 * self.settings.dim] / 2).square()


def _query(z: Tensor, norm: Tensor) -> Tensor:
    return torch.cat([2 * z, -norm, torch.ones_like(norm)], dim=1)


def _gaussian(mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """`z` [n, 2 * dim] and `‖z‖²` [n, 1]. ELU plus one makes the covariance positive."""
    z = torch.cat([mean, (F.elu(covariance) + 1).clamp(min=1e-9).sqrt()], dim=1)
    return z, (z * z).sum(1, keepdim=True)
