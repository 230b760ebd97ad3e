"""The highest scores in each row of a matrix. The plain twin is `Tensor.topk`."""

import torch
import torch.nn.functional as F
from torch import Tensor

_BUNDLE = 32


def highest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's best `k` scores, or all if it has fewer, and their columns.

    They lie in the k bundles of columns that have the highest maxima, and looking only there is several times as fast.
    """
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
