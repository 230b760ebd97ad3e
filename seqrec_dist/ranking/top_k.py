"""Each query's best items, exactly: every shard selects its own, and the best of those are kept."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.ops.kernels import inner
from seqrec_dist.ranking.scorer import Scorer

# Queries and items in a tile of scores.
_TILE = {"cpu": (128, 32768), "cuda": (2048, 131072)}
_BUNDLE = 32


def top_k(
    scorer: Scorer, queries: Tensor, k: int, seen: Ragged, allowed: NDArray[np.bool_] | None = None
) -> tuple[Ints, NDArray[np.float32]]:
    """Items and scores, best first, both [queries, k]. Item -1 fills up where fewer are left.

    Each query's `seen` items are left out, as are the rows of this shard that are not `allowed`.
    """
    tile_queries, tile_items = _TILE[queries.device.type]
    k = min(k, scorer.catalog)
    scores, items = (
        queries.new_full((len(queries), k), -math.inf),
        queries.new_full((len(queries), k), -1, dtype=torch.int64),
    )
    for start in range(0, len(scorer.rows), tile_items):
        rows = np.arange(start, min(start + tile_items, len(scorer.rows)))
        rows = rows if allowed is None else rows[allowed[rows]]
        if not len(rows) or not len(queries):
            continue
        on_device = torch.from_numpy(rows).to(queries.device)
        keys = scorer.keys(slice(start, start + tile_items) if allowed is None else on_device)
        columns = np.searchsorted(rows, seen.values - scorer.rows.start).clip(max=len(rows) - 1)
        here = rows[columns] == seen.values - scorer.rows.start
        hidden = Ragged(columns, seen.offsets).where(here)

        found = []
        for first in range(0, len(queries), tile_queries):
            tile, own = inner(queries[first : first + tile_queries], keys), hidden.lists(first, first + tile_queries)
            tile[torch.from_numpy(own.owners), torch.from_numpy(own.values)] = -math.inf
            found.append(_select(tile, k))
        best, where = map(torch.cat, zip(*found, strict=True))
        scores, items = _merge([scores, best], [items, on_device[where] + scorer.rows.start], k)

    if scorer.group.size > 1:
        everyone = scorer.group.gather((scores.cpu().numpy(), items.cpu().numpy()))
        all_scores, all_items = (list(map(torch.from_numpy, parts)) for parts in zip(*everyone, strict=True))
        scores, items = _merge(all_scores, all_items, k)
    return items.masked_fill(~scores.isfinite(), -1).cpu().numpy(), scores.cpu().numpy()


def _select(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`topk`, several times as fast: the best k lie in the k bundles of columns that have the highest maxima."""
    bundles = scores.shape[1] // _BUNDLE
    if bundles < 4 * k:
        return tuple(scores.topk(min(k, scores.shape[1])))  # type: ignore[return-value]
    bundled = bundles * _BUNDLE
    best = scores[:, :bundled].unflatten(1, (_BUNDLE, bundles)).amax(1).topk(k, sorted=False).indices
    columns = (best.unsqueeze(2) + torch.arange(0, bundled, bundles, device=scores.device)).flatten(1)
    columns = F.pad(columns, (0, scores.shape[1] - bundled))
    columns[:, k * _BUNDLE :] = torch.arange(bundled, scores.shape[1], device=scores.device)
    values, places = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, places)


def _merge(scores: list[Tensor], items: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    best, places = torch.cat(scores, 1).topk(k)
    return best, torch.cat(items, 1).gather(1, places)
