"""What ranking needs of the scores `queries @ keys.T`, without holding them all: the best ones, and counts.

The plain forms work on tiles of fp32 scores. For much work on a CPU, a kernel reads each tile once in their place.
"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.ops.device import has_kernels, work_sizes
from seqrec_dist.ops.linear import inner
from seqrec_dist.ops.rough import ALIGNMENT, rough_products

# Less work does not repay loading the kernels, and fewer queries do not repay rounding the keys to bytes.
_FEWEST_SCORES, _FEWEST_QUERIES, _FEWEST_FOR_BYTES = 2**22, 16, 256
_TILE_QUERIES, _TILE_SCORES = 512, 2**19


def _suits_kernel(queries: Tensor, num_keys: int) -> bool:
    return has_kernels(queries.device) and len(queries) >= _FEWEST_QUERIES and len(queries) * num_keys >= _FEWEST_SCORES


class BestItems:
    """Each query's `k` best of about `num_keys` items that are offered, but for those that it has `seen`."""

    def __init__(self, queries: Tensor, k: int, seen: Ragged, num_keys: int) -> None:
        self._queries = queries.detach().contiguous()
        self._fused = _suits_kernel(queries, num_keys)
        self._seen = seen.distinct() if self._fused else seen
        self._scores = self._queries.new_full((len(queries), k), -math.inf)
        self._items = torch.full_like(self._scores, -1, dtype=torch.int64)

    def offer(self, keys: Tensor, items: Ints) -> None:
        """Considers these sorted `items`, which have these `keys`."""
        (self._offer_fused if self._fused else self._offer_plainly)(keys.detach(), items)

    def result(self) -> tuple[Tensor, Tensor]:
        """Scores and items, best first, both [queries, k]. Where fewer were offered, scores are -inf."""
        return best_of([self._scores], [self._items], self._scores.shape[1])

    def _offer_plainly(self, keys: Tensor, items: Ints) -> None:
        size, k, seen = work_sizes(keys.device).ranked_queries, self._scores.shape[1], self._seen
        columns = np.searchsorted(items, seen.values).clip(max=len(items) - 1)
        hidden, found = Ragged(columns, seen.offsets).where(items[columns] == seen.values), []
        for first in range(0, len(self._queries), size):
            tile, own = inner(self._queries[first : first + size], keys), hidden.lists(first, first + size)
            tile[torch.from_numpy(own.owners), torch.from_numpy(own.values)] = -math.inf
            found.append(tile.topk(min(k, len(items))))
        scores, places = map(torch.cat, zip(*found, strict=True))
        new_items = torch.from_numpy(items).to(keys.device)[places]
        self._scores, self._items = best_of([self._scores, scores], [self._items, new_items], k)

    def _offer_fused(self, keys: Tensor, items: Ints) -> None:
        from seqrec_dist.ops.kernels.ranking import keep_best

        keys = keys.contiguous()
        products = rough_products(self._queries, keys, coarse=len(self._queries) >= _FEWEST_FOR_BYTES)
        units, margins, queries = products.units, products.margins(), self._queries.numpy()
        seen, offsets = (array.astype(np.int64, copy=False) for array in (self._seen.values, self._seen.offsets))
        best_scores, best_items, all_keys = self._scores.numpy(), self._items.numpy(), keys.numpy()
        for some, among in _tiles(len(queries), len(keys)):
            keep_best(
                products.rough(some, among),
                units[some],
                margins[some],
                queries[some],
                all_keys[among],
                items[among],
                seen,
                offsets[some.start :],
                best_scores[some],
                best_items[some],
            )


def best_of(scores: list[Tensor], items: list[Tensor], k: int) -> tuple[Tensor, Tensor]:
    """The best `k` of several lists for each query, best first."""
    best, places = torch.cat(scores, 1).topk(k)
    return best, torch.cat(items, 1).gather(1, places)


def count_beaten(queries: Tensor, keys: Tensor, bar: Tensor, rounding: Tensor) -> Tensor:
    """`(queries.double() @ keys.double().T < bar[:, None]).sum(1)`, in fp64.

    Only scores within `rounding` [queries] of the bar are computed in fp64. For the others fp32 must be enough.
    """
    low, high, counts = (bar - rounding).float(), (bar + rounding).float(), torch.zeros_like(bar)
    if _suits_kernel(queries, len(keys)):
        from seqrec_dist.ops.kernels import ranking

        queries, keys = queries.contiguous(), keys.contiguous()
        for some, among in _tiles(len(queries), len(keys)):
            scores = inner(queries[some], keys[among])
            tensors = scores, low[some], high[some], bar[some], queries[some], keys[among], counts[some]
            ranking.count_beaten(*(tensor.numpy() for tensor in tensors))
        return counts
    size = work_sizes(keys.device).ranked_queries
    for some in (slice(first, first + size) for first in range(0, len(queries), size)):
        scores = inner(queries[some], keys)
        surely, perhaps = ((scores < bound[some, None]).sum(1) for bound in (low, high))
        unsure = (surely != perhaps).nonzero().squeeze(1)
        surely[unsure] = (queries[some][unsure].double() @ keys.double().T < bar[some][unsure, None]).sum(1)
        counts[some] = surely
    return counts


def _tiles(queries: int, keys: int) -> Iterator[tuple[slice, slice]]:
    """Tiles whose scores stay in the caches between the product that writes them and the kernel that reads them."""
    height = min(_TILE_QUERIES, queries)
    width = _TILE_SCORES * torch.get_num_threads() // height // ALIGNMENT * ALIGNMENT
    for first, start in product(range(0, queries, height), range(0, keys, width)):
        yield slice(first, first + height), slice(start, start + width)
