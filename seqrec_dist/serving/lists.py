"""From histories to recommended lists: what the `recommend` verb and a loaded model have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from seqrec_dist.core.event_columns import Codings, types_of
from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.catalog import UNKNOWN_ITEM, Catalog
from seqrec_dist.data.seen import Exclusion
from seqrec_dist.ranking.adjusted import AdjustedScorer
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.ranking.top_k import top_k


@dataclass(frozen=True)
class Lists:
    """Some users' recommendations.

    items, scores: [users, k], with item -1 where a list is short. popular, skipped: [users].
    """

    items: Ints
    scores: NDArray[np.float32]
    popular: NDArray[np.bool_]
    skipped: Ints


@torch.no_grad()
def make_lists(
    scorer: Scorer,
    histories: Ragged,
    codings: Codings,
    k: int,
    exclusion: Exclusion,
    allowed: NDArray[np.bool_] | None,
    counts: NDArray[Any],
) -> Lists:
    """The lists of every worker's users, in rank order. `allowed` and the `counts` of `popularity` cover the catalog.

    `codings` are those of the histories' columns. Unknown items are skipped.
    A user with no other gets the most popular items, scored by their counts.
    """
    known = histories.where(histories.values != UNKNOWN_ITEM)
    seen = exclusion.of(known, types_of(codings))
    all_seen, lengths, skipped = zip(
        *scorer.group.gather((seen, known.lengths, histories.lengths - known.lengths)), strict=True
    )
    queries, boosts = scorer.ask(known.or_else(0), codings, [len(part) for part in all_seen])
    own = None if allowed is None else allowed[scorer.owned.start : scorer.owned.stop]
    items, scores = top_k(scorer, queries, k, Ragged.concatenate(all_seen), own, boosts)

    if (popular := np.concatenate(lengths) == 0).any():
        ranked = counts if allowed is None else np.where(allowed, counts, -1)
        contenders = np.flatnonzero(ranked >= np.partition(ranked, -items.shape[1])[-items.shape[1]])
        best = contenders[np.argsort(-ranked[contenders], kind="stable")[: items.shape[1]]]
        items[popular], scores[popular] = np.where(ranked[best] < 0, -1, best), ranked[best]
    return Lists(items, scores, popular, np.concatenate(skipped))


def popularity(scorer: Scorer, catalog: Catalog) -> NDArray[Any]:
    """Each item's training events, or its recent ones if the model follows trends. All workers call this together."""
    if not (isinstance(scorer, AdjustedScorer) and scorer.adjustment.trend):
        return np.pad(catalog.train_counts(), (0, scorer.num_items - catalog.size))
    return np.concatenate(scorer.group.gather(scorer.item_columns.sum(1).exp().cpu().numpy()))


def allowed_items(
    num_items: int, allow: Ints | None, deny: Ints | None, meeting: Ints | None = None
) -> NDArray[np.bool_] | None:
    """Whether each item may be recommended, or None for all.

    Either list may hold UNKNOWN_ITEM. An item on both is denied, as is one that is not among those `meeting` a
    condition.
    """
    if allow is None and deny is None and meeting is None:
        return None
    allowed = np.full(num_items + 1, allow is None)  # the last entry is where an unknown item points
    for items, value in ((allow, True), (deny, False)):
        if items is not None:
            allowed[items] = value
    return allowed[:-1] if meeting is None else allowed[:-1] & (np.bincount(meeting, minlength=num_items) > 0)
