"""Ranking metrics for one relevant item per user."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Metrics = dict[str, float]


def per_user(ranks: NDArray[np.float64], cutoffs: Iterable[int]) -> Iterator[tuple[str, NDArray[np.float64]]]:
    """Each metric's name, and its value for each user. Ranks count from 1, and a miss has an infinite rank."""
    gains = 1 / np.log2(ranks + 1)
    for cutoff in cutoffs:
        yield f"hr@{cutoff}", (ranks <= cutoff).astype(np.float64)
        yield f"ndcg@{cutoff}", gains * (ranks <= cutoff)
    yield "mrr", 1 / ranks


def metrics_of(ranks: NDArray[np.float64], cutoffs: Iterable[int]) -> Metrics:
    return {name: float(values.mean()) for name, values in per_user(ranks, cutoffs)} | {"users": len(ranks)}
