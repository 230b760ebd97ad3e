"""Each query's best items, exactly: every shard selects its own, and the best of those are kept."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.ops.device import work_sizes
from seqrec_dist.ops.linear import full_precision
from seqrec_dist.ops.selection import BestItems, best_of
from seqrec_dist.ranking.ranks import own_scores
from seqrec_dist.ranking.scorer import BOOSTS, Scorer


@full_precision()
def top_k(
    scorer: Scorer,
    queries: Tensor,
    k: int,
    seen: Ragged,
    allowed: NDArray[np.bool_] | None = None,
    boosts: Ragged | None = None,
) -> tuple[Ints, NDArray[np.float32]]:
    """Items and scores, best first, both [queries, k]. Item -1 fills up where fewer are left.

    Each query's `seen` items are left out, as are the rows of this shard that are not `allowed`.
    """
    k, size = min(k, scorer.num_items), work_sizes(queries.device).ranked_items
    best = BestItems(
        queries,
        k,
        seen if boosts is None else seen.joined(boosts),
        len(scorer.owned) if allowed is None else int(allowed.sum()),
    )
    for start in range(0, len(scorer.owned), size):
        rows = np.arange(start, min(start + size, len(scorer.owned)))
        rows = rows if allowed is None else rows[allowed[rows]]
        if len(rows) and len(queries):
            index = slice(start, start + size) if allowed is None else torch.from_numpy(rows).to(queries.device)
            best.offer(scorer.keys(index), rows + scorer.owned.start)
    scores, items = best.result()
    if boosts is not None:
        boosted = _boosted(scorer, queries, boosts.where(~seen.distinct().holds(boosts.owners, boosts.values)), allowed)
        scores, items = best_of([scores, boosted[0]], [items, boosted[1]], k)

    if scorer.group.size > 1:
        everyone = scorer.group.gather((scores.cpu().numpy(), items.cpu().numpy()))
        all_scores, all_items = (list(map(torch.from_numpy, parts)) for parts in zip(*everyone, strict=True))
        scores, items = best_of(all_scores, all_items, k)
    return items.masked_fill(~scores.isfinite(), -1).cpu().numpy(), scores.cpu().numpy()


def _boosted(
    scorer: Scorer, queries: Tensor, boosts: Ragged, allowed: NDArray[np.bool_] | None
) -> tuple[Tensor, Tensor]:
    """The scores of this shard's allowed items among the `boosts`, and those items. Scores of -inf fill the rows up."""
    boosts = boosts.where((boosts.values >= scorer.owned.start) & (boosts.values < scorer.owned.stop))
    boosts = boosts if allowed is None else boosts.where(allowed[boosts.values - scorer.owned.start])
    shape, cells = (len(boosts), int(boosts.lengths.max(initial=0))), (boosts.owners, boosts.places)
    scores, items = np.full(shape, -np.inf, np.float32), np.full(shape, -1)
    scores[cells] = own_scores(scorer, queries, boosts)[1].cpu().numpy() + boosts.columns[BOOSTS]
    items[cells] = boosts.values
    return torch.from_numpy(scores).to(queries.device), torch.from_numpy(items).to(queries.device)
