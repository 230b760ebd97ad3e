"""A shard's content, and the columns that it adds to queries and keys."""

from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints
from seqrec_dist.models.adjustment import Likeness

# An event's content counts this much less than that of the next one.
FADING = 0.6


@dataclass(frozen=True)
class Content:
    """rows: [this shard's items, width + 1], each item's content and then 1 if it has no training events."""

    rows: Tensor
    likeness: Likeness = field(default_factory=Likeness)


def content_rows(vectors: NDArray[np.float16], train_counts: Ints) -> Tensor:
    return torch.from_numpy(np.concatenate([vectors, train_counts[:, None] == 0], axis=1, dtype=np.float32))


def likeness_columns(faded: Tensor, likeness: Likeness) -> Tensor:
    """A query's columns for `Content.rows`, given the sum of its history's rows, each times `FADING ** age`."""
    return F.pad(faded[:, :-1] * likeness.weight, (0, 1), value=likeness.new_item)
