"""A shard's content, and the columns that it adds to queries and keys."""

from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints
from seqrec_dist.distributed.group import CPU
from seqrec_dist.models.adjustment import Likeness
from seqrec_dist.ops.rows import zero_table

# An event's content counts this much less than that of the next one.
FADING = 0.6


@dataclass(frozen=True)
class Content:
    """rows: [this shard's items, width + 1], each item's content and then 1 if it has no training events."""

    rows: Tensor
    likeness: Likeness = field(default_factory=Likeness)


def content_rows(vectors: NDArray[np.float16], train_counts: Ints) -> Tensor:
    rows = zero_table(len(vectors), vectors.shape[1] + 1, CPU)
    rows[:, :-1] = torch.from_numpy(np.require(vectors, requirements="W"))
    rows[:, -1] = torch.from_numpy(train_counts == 0)
    return rows


def new_content_rows(vectors: NDArray[np.float16]) -> Tensor:
    return content_rows(vectors, np.zeros(len(vectors), np.int64))


def query_columns(faded: Tensor) -> Tensor:
    """A query's columns, given the sum of its history's `Content.rows`, each times `FADING ** age`."""
    return F.pad(faded[:, :-1], (0, 1), value=1)


def key_columns(rows: Tensor, likeness: Likeness) -> Tensor:
    """A key's columns, given its item's `Content.rows`."""
    is_new = rows[..., -1:]
    weights = likeness.weight + is_new * (likeness.new_weight - likeness.weight)
    return torch.cat([rows[..., :-1] * weights, is_new * likeness.new_offset], dim=-1)
