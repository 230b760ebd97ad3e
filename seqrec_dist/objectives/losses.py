"""Losses per target, each with its own derivatives, so that no graph has to keep the scores.

A loss takes scores [targets] and [targets, negatives], and may overwrite the second.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.distributed.group import Group
from seqrec_dist.objectives.settings import LossSettings

# Added to a score, this takes it out of every loss. Unlike -inf it cannot make a NaN, and it fits fp16.
HIDDEN = -3e4


class LossAndGradients(NamedTuple):
    """Each target's loss, and its derivatives by the scores. Those by the negatives are `factor * negative`."""

    loss: Tensor
    positive: Tensor
    negative: Tensor
    factor: Tensor


@dataclass(frozen=True)
class Loss(ABC):
    settings: LossSettings
    catalog: int
    group: Group

    @abstractmethod
    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients: ...


class BCE(Loss):
    """Binary cross-entropy, summed over the positive and its negatives."""

    def power(self, negatives: int) -> float:
        return 1.0

    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        # softplus(x) is -log(sigmoid(-x)), and stays finite for large x.
        power = self.power(negative.shape[1])
        loss = power * F.softplus(-positive) + F.softplus(negative).sum(1)
        return LossAndGradients(loss, -power * torch.sigmoid(-positive), negative.sigmoid_(), torch.ones_like(positive))


class GBCE(BCE):
    """gSASRec's loss (Petrov and Macdonald, 2023): a power on the positive's probability makes up for sampling."""

    def power(self, negatives: int) -> float:
        rate = min(negatives / max(self.catalog - 1, 1), 1)
        return 1 - self.settings.calibration * (1 - rate)


class BPR(Loss):
    """`-log sigmoid(positive - negative)`, averaged over the negatives."""

    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        gaps = negative.sub_(positive.unsqueeze(1))
        loss, slopes = F.softplus(gaps).mean(1).float(), gaps.sigmoid_()
        return LossAndGradients(loss, -slopes.mean(1).float(), slopes, torch.full_like(positive, 1 / negative.shape[1]))


class SampledSoftmax(Loss):
    """Cross-entropy of the positive among itself and its negatives."""

    def log_partition(self, positive: Tensor, of_negatives: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the softmax's denominator, and its derivative by the positive's score."""
        total = torch.logaddexp(positive, of_negatives)
        return total, (positive - total).exp()

    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        # On a CPU, exp2 is several times as fast as exp.
        highest = negative.amax(1, keepdim=True)
        powers = negative.sub_(highest).mul_(math.log2(math.e)).exp2_()
        sums = powers.sum(1, dtype=torch.float32 if powers.dtype == torch.float16 else None)
        highest = highest.squeeze(1).float()
        total, slope = self.log_partition(positive, highest + sums.float().log())
        return LossAndGradients(total - positive, slope - 1, powers, (highest - total).exp())


class Softmax(SampledSoftmax):
    """Cross-entropy over the catalog. The "negatives" are this worker's shard, the target included."""

    def log_partition(self, positive: Tensor, of_negatives: Tensor) -> tuple[Tensor, Tensor]:
        shards = self.group.concatenate(of_negatives.unsqueeze(0), [1] * self.group.size)
        return shards.logsumexp(0), torch.zeros_like(positive)
