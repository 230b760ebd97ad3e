"""Of many shared negatives, the few that matter to each target. It runs on a CPU only.

A softmax's gradient lies almost wholly on a few negatives. Drawing those spares two of its three large products, and
lets the third be rough. The plain twin is the softmax over all of them, whose denominator the draw estimates unbiased.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.ops.picks import Picks
from seqrec_dist.ops.rough import ALIGNMENT, rough_products

# A target's random numbers are a window into one fixed series. These are the places at which a window can start.
OFFSETS = 2**16
_SCORES_AT_A_TIME = 2**18


@dataclass(frozen=True)
class Candidates:
    """What targets are scored against, as rows of the keys.

    positives: [targets]. negatives: [shared], for all targets. bias: [shared], added to their scores.
    hits: [targets], which of the negatives is left out, or -1. offsets: [targets], below `OFFSETS`.
    """

    positives: Tensor
    negatives: Tensor
    bias: Tensor
    hits: Tensor
    offsets: Tensor


def draw_hard_negatives(queries: Tensor, keys: Tensor, among: Candidates, wanted: int, coarse: bool) -> Picks:
    """Draws each negative for each target with the chance `min(wanted * p, 1)`, and takes its log off the score.

    A target's first pick is its positive. `p` is about the negative's share in the target's softmax.
    With `coarse` it comes from a product in bytes.
    """
    from seqrec_dist.ops.kernels.negatives import draw

    queries, keys, shared = queries.detach().contiguous(), keys.detach().contiguous(), len(among.negatives)
    shape = len(queries), 1 + min(wanted + int(6 * wanted**0.5) + 4, shared)  # six standard deviations above the mean
    drawn = Picks(torch.full(shape, -1), torch.full(shape, -torch.inf))
    drawn.rows[:, 0] = among.positives
    products = rough_products(queries, keys.index_select(0, among.negatives), coarse)
    for_all = keys.numpy(), among.negatives.numpy(), among.bias[None].numpy(), _uniform_series(shared), wanted
    for_each = [products.units, *(x.numpy() for x in (queries, among.hits, among.offsets, drawn.rows, drawn.scores))]
    size = -(-_SCORES_AT_A_TIME * torch.get_num_threads() // shared // ALIGNMENT) * ALIGNMENT
    for some in (slice(start, start + size) for start in range(0, len(queries), size)):
        draw(*for_all, products.rough(some), *(array[some] for array in for_each))
    return drawn


@cache
def _uniform_series(negatives: int) -> NDArray[np.float32]:
    """[1, OFFSETS + negatives], the numbers in (0, 1] with which the chances are compared."""
    return 1 - np.random.default_rng(0).random((1, OFFSETS + negatives), np.float32)
