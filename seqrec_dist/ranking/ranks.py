"""Each target's rank, counted on the shards that own the items.

Only candidates that score strictly lower count as beaten, so ties and NaN never favour the target. A target's score
comes from the same kind of kernel as its rivals' scores, so that equal rows tie exactly.
"""

import math

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.collectives import Group
from seqrec_dist.jagged import Ints, Jagged
from seqrec_dist.ranking.scorers import Scorer

# Queries and items in a tile of scores, and pairs scored at a time: what a CPU's cache holds, or what fills a GPU.
_TILE = {"cpu": (256, 1024), "cuda": (4096, 32768)}
_PAIRS = {"cpu": 2**11, "cuda": 2**20}


def full_ranks(scorer: Scorer, queries: Tensor, targets: Ints, excluded: Jagged, catalog: int, group: Group) -> Tensor:
    """Ranks among all items outside each query's `distinct` list of exclusions, which includes its target."""
    tile_queries, tile_items = _TILE[queries.device.type]
    tiles = list(queries.split(tile_queries))
    keys = torch.zeros_like(queries)
    owned, rows = _owned(scorer, targets)
    keys[owned] = scorer.keys(rows)
    group.sum(keys)
    bars = [(q @ k.T).diagonal().unsqueeze(1).clone() for q, k in zip(tiles, keys.split(tile_queries), strict=True)]

    # The exclusions in this shard, sorted by the tile in which they fall.
    owned, rows = _owned(scorer, excluded.values)
    query = torch.from_numpy(excluded.owners)[owned]
    tile_of, order = (rows // tile_items * len(tiles) + query // tile_queries).sort()
    query, rows = (query[order] % tile_queries).to(queries.device), (rows[order] % tile_items).to(queries.device)
    chunks = range(0, len(scorer.rows), tile_items)
    bounds = iter(torch.searchsorted(tile_of, torch.arange(len(chunks) * len(tiles)), right=True).tolist())

    beaten, first = queries.new_zeros(len(queries), dtype=torch.float64), 0
    for start in chunks:
        keys = scorer.keys(slice(start, start + tile_items)).T.contiguous()
        counts = []
        for tile, bar in zip(tiles, bars, strict=True):
            lower = (tile @ keys).lt_(bar)
            if (last := next(bounds)) > first:
                lower[query[first:last], rows[first:last]] = 0
                first = last
            counts.append(lower.sum(1))
        beaten += torch.cat(counts)
    return _ranks(catalog - excluded.lengths, group.sum(beaten), torch.cat(bars).squeeze(1))


def sampled_ranks(scorer: Scorer, queries: Tensor, targets: Ints, negatives: Ints, group: Group) -> Tensor:
    """Ranks among each query's `negatives`, [queries, count], in which -1 stands for none."""
    candidates = np.concatenate([targets[:, None], negatives], axis=1)
    owned, rows = _owned(scorer, candidates.ravel())
    owned, rows = owned.to(queries.device), rows.to(queries.device)
    # With fewer rows than pairs, it pays to compute each key once.
    all_keys = scorer.keys(slice(None)) if len(scorer.rows) < len(rows) else None
    scores = queries.new_zeros(candidates.size)
    size = _PAIRS[queries.device.type]
    for pairs, items in zip(owned.split(size), rows.split(size), strict=True):
        keys = scorer.keys(items) if all_keys is None else all_keys.index_select(0, items)
        scores[pairs] = queries.index_select(0, pairs // candidates.shape[1]).mul_(keys).sum(1)
    scores = group.sum(scores).view(candidates.shape)
    real = negatives >= 0
    beaten = ((scores[:, 1:] < scores[:, :1]).cpu().numpy() & real).sum(1)
    return _ranks(real.sum(1), torch.from_numpy(beaten), scores[:, 0])


def _owned(scorer: Scorer, items: Ints) -> tuple[Tensor, Tensor]:
    """Which of `items` lie in this shard, and their rows in it."""
    owned = np.flatnonzero((items >= scorer.rows.start) & (items < scorer.rows.stop))
    return torch.from_numpy(owned), torch.from_numpy(items[owned].astype(np.int64) - scorer.rows.start)


def _ranks(rivals: Ints, beaten: Tensor, target_scores: Tensor) -> Tensor:
    ranks = 1 + torch.from_numpy(rivals) - beaten.cpu().double()
    return ranks.masked_fill(target_scores.isnan().cpu(), math.inf)
