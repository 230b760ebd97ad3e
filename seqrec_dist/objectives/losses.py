"""The losses that ship. Each gives its derivatives with its value, so that no graph has to keep the scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.distributed.group import Group
from seqrec_dist.objectives.settings import LossSettings
from seqrec_dist.ops.pointwise import exp_

# Added to a score, this takes it out of every loss. Unlike -inf it cannot make a NaN, and it fits fp16.
HIDDEN = -3e4


class LossAndGradients(NamedTuple):
    """Each target's loss [targets], and its derivatives by the target's scores.

    Those by the negatives are `factor` [targets] times `by_negative` [targets, negatives], which spares a pass.
    """

    loss: Tensor
    by_positive: Tensor
    by_negative: Tensor
    factor: Tensor


@dataclass(frozen=True)
class Loss(ABC):
    settings: LossSettings
    num_items: int
    group: Group

    @abstractmethod
    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        """For scores [targets] and [targets, negatives]. It may overwrite the second."""


class BCE(Loss):
    """Binary cross-entropy: `-log sigmoid(positive) - Σ log sigmoid(-negative)`."""

    def power(self, negatives: int) -> float:
        """The power to which the positive's probability is raised."""
        return 1.0

    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        # softplus(x) is -log(sigmoid(-x)), and stays finite for large x.
        power = self.power(negative.shape[1])
        loss = power * F.softplus(-positive) + F.softplus(negative).sum(1)
        return LossAndGradients(loss, -power * torch.sigmoid(-positive), negative.sigmoid_(), torch.ones_like(positive))


class GBCE(BCE):
    """gSASRec's loss (Petrov and Macdonald, 2023): a power on the positive's probability makes up for sampling."""

    def power(self, negatives: int) -> float:
        sampling_rate = min(negatives / max(self.num_items - 1, 1), 1)
        return 1 - self.settings.calibration * (1 - sampling_rate)


class BPR(Loss):
    """`-log sigmoid(positive - negative)`, averaged over the negatives."""

    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        gaps = negative.sub_(positive.unsqueeze(1))
        loss = F.softplus(gaps).mean(1).float()
        by_gap = gaps.sigmoid_()
        return LossAndGradients(loss, -by_gap.mean(1).float(), by_gap, torch.full_like(positive, 1 / negative.shape[1]))


class SampledSoftmax(Loss):
    """Cross-entropy of the positive among itself and its negatives: `log(e^positive + Σ e^negative) - positive`."""

    def log_partition(self, positive: Tensor, of_negatives: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the softmax's denominator, and its derivative by the positive's score."""
        total = torch.logaddexp(positive, of_negatives)
        return total, (positive - total).exp()

    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        highest = negative.amax(1, keepdim=True)
        powers = exp_(negative.sub_(highest))
        sums = powers.sum(1, dtype=torch.float32 if powers.dtype == torch.float16 else None)  # fp16 would overflow
        highest = highest.squeeze(1).float()
        total, by_positive = self.log_partition(positive, highest + sums.float().log())
        return LossAndGradients(total - positive, by_positive - 1, powers, (highest - total).exp())


class Softmax(SampledSoftmax):
    """Cross-entropy over the catalog. The "negatives" are this worker's shard, the target included."""

    def log_partition(self, positive: Tensor, of_negatives: Tensor) -> tuple[Tensor, Tensor]:
        shards = self.group.concatenate(of_negatives.unsqueeze(0), [1] * self.group.size)
        return shards.logsumexp(0), torch.zeros_like(positive)
