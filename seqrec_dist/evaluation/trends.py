"""How much each item is trending, from the events before a period. Workers share the reading."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core.event_columns import TIMES
from seqrec_dist.core.ragged import Ints
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.evaluation.counting import recent_seconds, scan_events, sum_on_owners
from seqrec_dist.models.adjustment import Adjustment
from seqrec_dist.ranking.adjusted import RECENT_PRIOR, TOTAL_PRIOR, AdjustedScorer
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.tables.routes import shard_range

# An event's weight falls by a factor of e in this share of the time for which events count as recent.
_DECAY_SHARE = 0.25
# Weights are summed as whole numbers of this fraction, so that the order of the sum makes no difference.
_UNITS = 2**20


def item_columns(view: View, group: Group, before: Literal["valid", "test"] | int) -> Tensor:
    """[this shard's items, 2]: the trend `log((recent + 0.3) / (total + 3))`, and the popularity `log(total + 3)`.

    They count the events `before` a held-out period, or before a time in seconds. All workers call this together.
    """
    manifest, owned = view.dataset.with_span().manifest, shard_range(view.catalog.size, group)
    last = manifest.train_until if before == "valid" or manifest.span is None else manifest.span[1]
    now = before if isinstance(before, int) else (last or 0) // 10**9
    decay = max(_DECAY_SHARE * recent_seconds(manifest), 1)

    def found() -> Iterator[tuple[Ints, Ints]]:
        for events in scan_events(view, group, training_only=before == "valid", columns=[TIMES]):
            ages = now - events.columns.get(TIMES, np.full(len(events.values), -np.inf))
            kept = (events.values >= 0) & ((ages > 0) if isinstance(before, int) else True)
            items, which = np.unique(events.values[kept].astype(np.int64), return_inverse=True)
            yield items, np.bincount(which, np.rint(_UNITS * np.exp(-ages[kept] / decay)), len(items)).astype(np.int64)
            yield 1 << 32 | items, np.bincount(which, None, len(items))

    keys, counts = sum_on_owners(found(), view, group)
    sums = np.zeros((2, len(owned)))
    sums[keys >> 32, keys % 2**32 - owned.start] = counts
    popularity = np.log(sums[1] + TOTAL_PRIOR)
    return torch.from_numpy(np.stack([np.log(sums[0] / _UNITS + RECENT_PRIOR) - popularity, popularity], 1)).float()


def adjusted(scorer: Scorer, adjustment: Adjustment | None, view: View, before: Literal["valid", "test"]) -> Scorer:
    """The scorer with this adjustment, if any, and with counts of the events before a period."""
    plain = scorer.plain()
    return AdjustedScorer(plain, adjustment, item_columns(view, scorer.group, before)) if adjustment else plain


def blind_to(scorer: Scorer, view: View, split: Literal["valid", "test"], counted_until: int | None) -> Scorer:
    """The scorer, or if its counts may hold events of this split, one whose counts do not.

    `counted_until` is the time of the last event that they hold and that the model has not trained on, if any.
    """
    manifest = view.dataset.manifest
    start = manifest.cut if split == "test" else manifest.valid_cut
    if not isinstance(scorer, AdjustedScorer) or counted_until is None or (start is not None and start > counted_until):
        return scorer
    if manifest.has_periods and (split == "test" or manifest.valid_period):
        return adjusted(scorer, scorer.adjustment, view, split)
    return scorer.plain()
