"""DT4SR (Fan, Liu, Wang, Zheng and Yu, CIKM 2021): items and histories are Gaussians, scored by their distance."""

import torch
from torch import Tensor

from seqrec_dist.models.encoder import BlockEncoder
from seqrec_dist.models.model import Model
from seqrec_dist.models.sasrec import SASRecBlock
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.pointwise import elu
from seqrec_dist.ops.towers import TowerNorm


class DT4SR(Model):
    """The score is minus the squared 2-Wasserstein distance between two diagonal Gaussians.

    A table row is an item's mean followed by its covariance embedding, and each half has its own Transformer.
    With `z = [mean, √covariance]` the score is `-‖z_s - z_i‖² = 2 z_s·z_i - ‖z_s‖² - ‖z_i‖²`.
    """

    towers = ("mean", "covariance")
    fp32_scores = True  # the three terms are large and nearly cancel

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        blocks = [DT4SRBlock(settings, self.dropout, towers=2) for _ in range(settings.layers)]
        self.encoder = BlockEncoder(settings, self.dropout, blocks, TowerNorm(settings.dim, towers=2), towers=2)

    def queries(self, states: Tensor) -> Tensor:
        z, square = _gaussian(states)
        return torch.cat([2 * z, -square, torch.ones_like(square)], dim=1)

    def keys(self, rows: Tensor) -> Tensor:
        z, square = _gaussian(self.candidate_embeddings(rows))
        return torch.cat([z, torch.ones_like(square), -square], dim=1)

    def similarity_queries(self, rows: Tensor) -> Tensor:
        return self.queries(self.candidate_embeddings(rows))

    def variances(self, queries: Tensor) -> Tensor:
        return (queries[:, self.settings.dim : 2 * self.settings.dim] / 2).square()


class DT4SRBlock(SASRecBlock):
    """SASRec's block with ELU in place of ReLU, and ELU on the queries, keys and values."""

    def queries_keys_values(self, x: Tensor) -> Tensor:
        return elu(self.qkv(x))

    def hidden_layer(self, x: Tensor) -> Tensor:
        return self.dropout(elu(self.hidden(x)))


def _gaussian(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """`z` [n, 2 * dim] and `‖z‖²` [n, 1]. ELU plus one makes the covariance positive."""
    mean, covariance = embeddings.chunk(2, dim=1)
    z = torch.cat([mean, (elu(covariance) + 1).clamp(min=1e-9).sqrt()], dim=1)
    return z, (z * z).sum(1, keepdim=True)
