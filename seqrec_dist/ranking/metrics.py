"""Ranking metrics for one relevant item per user."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Metrics = dict[str, float]


def metrics_of(ranks: NDArray[np.float64], cutoffs: Iterable[int]) -> Metrics:
    """Means over users. Ranks count from 1, and a miss has an infinite rank."""
    metrics = {}
    gains = 1 / np.log2(ranks + 1)
    for cutoff in cutoffs:
        metrics[f"hr@{cutoff}"] = float(np.mean(ranks <= cutoff))
        metrics[f"ndcg@{cutoff}"] = float(np.mean(gains * (ranks <= cutoff)))
    return metrics | {"mrr": float(np.mean(1 / ranks)), "users": len(ranks)}
