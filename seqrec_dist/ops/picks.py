"""Scores of each query against a few keys of its own, and their gradients. On a CPU the keys are never copied."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.ops.device import eager_on_cpu
from seqrec_dist.ops.rows import sum_rows


@dataclass(frozen=True)
class Picks:
    """`rows` of the keys for each query, and its `scores` against them. Both are [queries, most], outside autograd.

    On a CPU a query with fewer keys may have its entries filled up with -1 and -inf.
    """

    rows: Tensor
    scores: Tensor

    @classmethod
    def scored(cls, queries: Tensor, keys: Tensor, rows: Tensor) -> Self:
        if not eager_on_cpu(queries):
            return cls(rows, (queries.unsqueeze(1) * keys[rows]).sum(2))
        from seqrec_dist.ops.kernels.rows import score_picks

        scores = queries.new_empty(rows.shape)
        score_picks(*(x.detach().contiguous().numpy() for x in (queries, keys, rows, scores)))
        return cls(rows, scores)

    def gradients(self, by_score: Tensor, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients by queries and by keys, given that by `scores`."""
        if not eager_on_cpu(queries):
            by_pick = (by_score.unsqueeze(2) * queries.unsqueeze(1)).flatten(0, 1)
            by_key = torch.zeros_like(keys).index_add_(0, self.rows.flatten(), by_pick)
            return (by_score.unsqueeze(2) * keys[self.rows]).sum(1), by_key
        entries = np.flatnonzero(self.rows.numpy() >= 0)
        query, key = entries // self.rows.shape[1], self.rows.numpy().take(entries)
        factors = by_score.numpy().take(entries)
        return sum_rows(len(queries), query, key, factors, keys), sum_rows(len(keys), key, query, factors, queries)
