"""Each target's rank, counted on the shards that own the items.

Only candidates that score strictly lower count as beaten, so ties and NaN never favour the target.
"""

import math

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.ops.device import work_sizes
from seqrec_dist.ops.linear import full_precision
from seqrec_dist.ops.selection import count_beaten
from seqrec_dist.ranking.scorer import BOOSTS, Scorer


@full_precision()
def full_ranks(
    scorer: Scorer, queries: Tensor, targets: Ints, excluded: Ragged, boosts: Ragged | None = None
) -> Tensor:
    """Ranks among all items outside each query's `distinct` list of exclusions, which includes its target.

    A matrix product rounds equal rows differently in different columns, which would let a target win a tie. So fp32
    settles only the scores that are clear of the target's by more than rounding can explain, and fp64 the rest.
    """
    keys = torch.zeros_like(queries)
    owned, rows = _owned(scorer, targets, queries.device)
    keys[owned] = scorer.keys(rows)
    exact = queries.double()
    terms = exact * scorer.group.sum(keys)
    rounding = (terms.shape[1] + 2) * terms.abs().sum(1)
    bar = terms.sum(1) - rounding * 2.0**-52
    if boosts is not None:
        bar += _boosts_of(targets, boosts).to(bar.device)
        rounding += bar.abs() * 4  # the bar itself is rounded to fp32

    beaten, size = exact.new_zeros(len(queries)), work_sizes(queries.device).ranked_items
    for start in range(0, len(scorer.owned), size):
        beaten += count_beaten(queries, scorer.keys(slice(start, start + size)), bar, rounding * 2.0**-24)

    places, scores = own_scores(scorer, exact, excluded)
    query = torch.from_numpy(excluded.owners).to(queries.device)[places]
    beaten.index_add_(0, query, scores.lt_(bar[query]), alpha=-1)
    if boosts is not None:
        rivals = boosts.where(~excluded.holds(boosts.owners, boosts.values))
        places, scores = own_scores(scorer, exact, rivals)
        query = torch.from_numpy(rivals.owners).to(queries.device)[places]
        boosted = scores + torch.from_numpy(rivals.columns[BOOSTS]).to(queries.device)[places]
        beaten.index_add_(0, query, boosted.lt_(bar[query]) - scores.lt_(bar[query]))
    return _ranks(scorer.num_items - excluded.lengths, scorer.group.sum(beaten), bar)


def sampled_ranks(
    scorer: Scorer, queries: Tensor, targets: Ints, negatives: Ints, boosts: Ragged | None = None
) -> Tensor:
    """Ranks among each query's `negatives`, [queries, count], in which -1 stands for none. None of them has a boost."""
    scores = candidate_scores(scorer, queries, np.concatenate([targets[:, None], negatives], axis=1))
    if boosts is not None:
        scores[:, 0] += _boosts_of(targets, boosts).to(scores.device)
    real = negatives >= 0
    beaten = ((scores[:, 1:] < scores[:, :1]).cpu().numpy() & real).sum(1)
    return _ranks(real.sum(1), torch.from_numpy(beaten), scores[:, 0])


def candidate_scores(scorer: Scorer, queries: Tensor, candidates: Ints) -> Tensor:
    """Each query's scores for its `candidates`, [queries, count], from all shards. Item -1 scores 0."""
    owned, rows = _owned(scorer, candidates.ravel(), queries.device)
    scores = queries.new_zeros(candidates.size)
    scores[owned] = _pair_scores(scorer, queries, owned // candidates.shape[1], rows)
    return scorer.group.sum(scores).view(candidates.shape)


def own_scores(scorer: Scorer, queries: Tensor, items: Ragged) -> tuple[Tensor, Tensor]:
    """Where the queries' `items` of this shard are among the flat values, and their scores."""
    places, rows = _owned(scorer, items.values, queries.device)
    return places, _pair_scores(scorer, queries, torch.from_numpy(items.owners).to(queries.device)[places], rows)


def _boosts_of(targets: Ints, boosts: Ragged) -> Tensor:
    own = boosts.columns[BOOSTS] * (boosts.values == targets[boosts.owners])
    return torch.from_numpy(np.bincount(boosts.owners, own, len(targets))).float()


def _pair_scores(scorer: Scorer, queries: Tensor, query: Tensor, rows: Tensor) -> Tensor:
    """The score of `rows[i]` for `queries[query[i]]`. Each pair is summed in the same order, so equal rows tie."""
    # With fewer rows than pairs, it pays to compute each key once.
    all_keys = scorer.keys(slice(None)) if len(scorer.owned) < len(rows) else None
    size, scores = work_sizes(queries.device).pairs, []
    for some_queries, some_rows in zip(query.split(size), rows.split(size), strict=True):
        keys = scorer.keys(some_rows) if all_keys is None else all_keys.index_select(0, some_rows)
        scores.append(queries.index_select(0, some_queries).mul_(keys).sum(1))
    return torch.cat(scores)


def _owned(scorer: Scorer, items: Ints, device: torch.device) -> tuple[Tensor, Tensor]:
    """Which of `items` lie in this shard, and their rows in it."""
    owned = np.flatnonzero((items >= scorer.owned.start) & (items < scorer.owned.stop))
    rows = items[owned].astype(np.int64) - scorer.owned.start
    return torch.from_numpy(owned).to(device), torch.from_numpy(rows).to(device)


def _ranks(rivals: Ints, beaten: Tensor, target_scores: Tensor) -> Tensor:
    ranks = 1 + (torch.from_numpy(rivals) - beaten.cpu().double()).clamp(min=0)
    return ranks.masked_fill(target_scores.isnan().cpu(), math.inf)
