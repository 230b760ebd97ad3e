"""Losses per target. Each takes scores [targets] and [targets, negatives], and returns [targets]."""

import torch
import torch.nn.functional as F
from torch import Tensor


def bce(positive: Tensor, negative: Tensor) -> Tensor:
    """Binary cross-entropy, summed over the positive and its negatives."""
    # softplus(x) is -log(sigmoid(-x)), and stays finite for large x.
    return F.softplus(-positive) + F.softplus(negative).sum(1)


def bpr(positive: Tensor, negative: Tensor) -> Tensor:
    """`-log sigmoid(positive - negative)`, averaged over the negatives."""
    return F.softplus(negative - positive.unsqueeze(1)).mean(1)


def sampled_softmax(positive: Tensor, negative: Tensor) -> Tensor:
    """Cross-entropy of the positive among itself and its negatives."""
    scores = torch.cat([positive.unsqueeze(1), negative], dim=1)
    return F.cross_entropy(scores, torch.zeros_like(positive, dtype=torch.int64), reduction="none")
