"""Evaluates a scorer on one split. Each worker encodes some of the users, and all shards rank for all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from seqrec_dist import randomness
from seqrec_dist.collectives import Group
from seqrec_dist.data.dataset import UNKNOWN_ITEM, Dataset, Reader
from seqrec_dist.jagged import Ints, Jagged, offsets_of, ranges
from seqrec_dist.objectives.negatives import distinct_unseen
from seqrec_dist.ranking.metrics import Metrics, metrics_of
from seqrec_dist.ranking.ranks import full_ranks, sampled_ranks
from seqrec_dist.ranking.scorers import Scorer
from seqrec_dist.ranking.settings import EvalSettings, sampled_negatives

# The most users, and sampled negatives, that all workers together rank at a time.
ROUND_USERS = 4096
_ROUND_NEGATIVES = 2**21
# Rounds are kept for the next validation if they hold fewer item indices than this.
_KEPT_INDICES = 2**25


@dataclass(frozen=True)
class _Round:
    """`histories` are this worker's. The rest covers every worker's users, `sizes[w]` of them from worker `w`."""

    histories: Jagged
    sizes: list[int]
    targets: Ints
    excluded: Jagged
    ruled_out: Ints
    negatives: dict[str, Ints]


class Evaluator:
    def __init__(
        self,
        dataset: Dataset,
        split: Literal["valid", "test"],
        protocols: Sequence[str],
        settings: EvalSettings,
        group: Group,
    ) -> None:
        self._reader, self._catalog = Reader(dataset, split), dataset.manifest.items
        self._split, self._settings, self._group = split, settings, group
        self._protocols = {protocol: sampled_negatives(protocol) for protocol in protocols}
        self._users = self._sample(settings.max_users)
        self._negatives = sum(filter(None, self._protocols.values()))
        self._kept: list[_Round] | None = None

    def metrics(self, scorer: Scorer) -> dict[str, Metrics]:
        """The metrics of each protocol. All workers call this together and get the same result."""
        ranks = self.ranks(scorer) if len(self._users) else {}
        return {protocol: metrics_of(ranked, self._settings.all_cutoffs) for protocol, ranked in ranks.items()}

    @torch.no_grad()
    def ranks(self, scorer: Scorer) -> dict[str, np.ndarray]:
        """Each user's rank in each protocol."""
        ranks: dict[str, list[np.ndarray]] = {protocol: [] for protocol in self._protocols}
        for round_ in self._rounds():
            queries = self._group.concatenate(scorer.queries(round_.histories), round_.sizes)
            for protocol, found in ranks.items():
                if protocol == "full":
                    ranked = full_ranks(scorer, queries, round_.targets, round_.excluded, self._catalog, self._group)
                else:
                    ranked = sampled_ranks(scorer, queries, round_.targets, round_.negatives[protocol], self._group)
                found.append(np.where(round_.ruled_out, np.inf, ranked.numpy()))
        return {protocol: np.concatenate(found) for protocol, found in ranks.items()}

    def _sample(self, most: int | None) -> Ints:
        """Users are stored in hash order, so the first of each part are a random sample that is cheap to read."""
        bounds = offsets_of(np.array([part.users for part in self._reader.parts], np.int64))
        size = min(most or len(self._reader), len(self._reader))
        return ranges(bounds[:-1], np.diff(bounds * size // max(len(self._reader), 1)))

    def _rounds(self) -> Iterator[_Round] | list[_Round]:
        if self._kept is not None:
            return self._kept
        size = max(min(ROUND_USERS, _ROUND_NEGATIVES // max(self._negatives, 1)), self._group.size)
        rounds = (self._round(self._users[start : start + size]) for start in range(0, len(self._users), size))
        mean_length = sum(part.events for part in self._reader.parts) / len(self._reader)
        if len(self._users) * (self._negatives + 4 * mean_length) > _KEPT_INDICES:
            return rounds
        self._kept = list(rounds)
        return self._kept

    def _round(self, users: Ints) -> _Round:
        shares = np.array_split(users, self._group.size)
        mine = shares[self._group.rank]
        stored = self._reader.take(mine)
        ends = stored.train_events if self._split == "valid" else stored.items.lengths - 1
        histories, targets = stored.items.cut(0, ends), stored.items.cut(ends, ends + 1)
        exclude = bool(self._settings.exclude_seen)
        repeated = np.bincount(histories.owners, histories.values == targets.values[histories.owners], len(mine)) > 0
        ruled_out = (repeated & exclude) | (targets.values == UNKNOWN_ITEM)
        # An item that the catalog lacks is a miss, whichever row is ranked in its place.
        targets, known = (
            Jagged(part.values.clip(0), part.offsets) for part in (targets, stored.items.cut(0, ends + 1))
        )
        known = known.distinct()
        negatives = {
            # No run's seed goes into the key: every model meets the same negatives.
            protocol: distinct_unseen(known, mine, count, self._catalog, randomness.key(self._split, protocol)).astype(
                np.int32
            )
            for protocol, count in self._protocols.items()
            if count
        }
        everyone = self._group.gather((targets.values, known if exclude else targets, ruled_out, negatives))
        all_targets, excluded, misses, all_negatives = zip(*everyone, strict=True)
        return _Round(
            histories,
            [len(share) for share in shares],
            np.concatenate(all_targets),
            Jagged.concatenate(excluded),
            np.concatenate(misses),
            {protocol: np.concatenate([drawn[protocol] for drawn in all_negatives]) for protocol in negatives},
        )
