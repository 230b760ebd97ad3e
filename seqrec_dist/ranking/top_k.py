"""Each query's best items, exactly: every shard selects its own, and the best of those are kept."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.ops.device import work_sizes
from seqrec_dist.ops.linear import full_precision, inner
from seqrec_dist.ops.selection import highest
from seqrec_dist.ranking.scorer import Scorer


@full_precision()
def top_k(
    scorer: Scorer, queries: Tensor, k: int, seen: Ragged, allowed: NDArray[np.bool_] | None = None
) -> tuple[Ints, NDArray[np.float32]]:
    """Items and scores, best first, both [queries, k]. Item -1 fills up where fewer are left.

    Each query's `seen` items are left out, as are the rows of this shard that are not `allowed`.
    """
    tile_queries, tile_items = work_sizes(queries.device).top_k_tile
    k = min(k, scorer.num_items)
    scores, items = (
        queries.new_full((len(queries), k), -math.inf),
        queries.new_full((len(queries), k), -1, dtype=torch.int64),
    )
    for start in range(0, len(scorer.owned), tile_items):
        rows = np.arange(start, min(start + tile_items, len(scorer.owned)))
        rows = rows if allowed is None else rows[allowed[rows]]
        if not len(rows) or not len(queries):
            continue
        on_device = torch.from_numpy(rows).to(queries.device)
        keys = scorer.keys(slice(start, start + tile_items) if allowed is None else on_device)
        columns = np.searchsorted(rows, seen.values - scorer.owned.start).clip(max=len(rows) - 1)
        here = rows[columns] == seen.values - scorer.owned.start
        hidden = Ragged(columns, seen.offsets).where(here)

        found = []
        for first in range(0, len(queries), tile_queries):
            tile, own = inner(queries[first : first + tile_queries], keys), hidden.lists(first, first + tile_queries)
            tile[torch.from_numpy(own.owners), torch.from_numpy(own.values)] = -math.inf
            found.append(highest(tile, k))
        best, where = map(torch.cat, zip(*found, strict=True))
        scores, items = _merge([scores, best], [items, on_device[where] + scorer.owned.start], k)

    if scorer.group.size > 1:
        everyone = scorer.group.gather((scores.cpu().numpy(), items.cpu().numpy()))
        all_scores, all_items = (list(map(torch.from_numpy, parts)) for parts in zip(*everyone, strict=True))
        scores, items = _merge(all_scores, all_items, k)
    return items.masked_fill(~scores.isfinite(), -1).cpu().numpy(), scores.cpu().numpy()


def _merge(scores: list[Tensor], items: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    best, places = torch.cat(scores, 1).topk(k)
    return best, torch.cat(items, 1).gather(1, places)
