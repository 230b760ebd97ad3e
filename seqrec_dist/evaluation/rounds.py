"""The users of a split, a round at a time, with their targets, exclusions and sampled negatives."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core import randomness
from seqrec_dist.core.ragged import Ints, Ragged, offsets_of, ranges
from seqrec_dist.data.catalog import UNKNOWN_ITEM
from seqrec_dist.data.dataset import Reader
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.settings import EvalSettings, sampled_negatives
from seqrec_dist.objectives import negatives

# The most users, and sampled negatives, that all workers together rank at a time.
ROUND_USERS = 4096
_ROUND_NEGATIVES = 2**21
# Rounds are kept for the next pass if they hold fewer item indices than this.
_KEPT_INDICES = 2**25


@dataclass(frozen=True)
class Round:
    """Some users who are ranked together.

    `histories` are this worker's. The rest covers every worker's users, `sizes[w]` of them from worker `w`.

    seen: the distinct items that may not be recommended. excluded: those and the target.
    missed: whether the target counts as a miss whatever its score. unknown: whether the catalog lacks it.
    repeated: whether the history has it.
    """

    histories: Ragged
    sizes: list[int]
    targets: Ints
    lasts: Ints
    train_events: Ints
    seen: Ragged
    excluded: Ragged
    missed: Ints
    unknown: Ints
    repeated: NDArray[np.bool_]
    negatives: dict[str, Ints]


class Rounds:
    def __init__(
        self,
        view: View,
        split: Literal["valid", "test"],
        protocols: Sequence[str],
        settings: EvalSettings,
        group: Group,
        times: bool = False,
    ) -> None:
        self._view = view
        self._reader = Reader(view.dataset, split, times)
        self._split = split
        self._exclude = bool(settings.exclude_seen)
        self._group = group
        self.protocols = list(dict.fromkeys(protocols))
        self._users = self._choose_users(settings)
        self._negatives = sum(map(sampled_negatives, self.protocols))
        by_popularity = any(protocol.startswith("popular") for protocol in protocols)
        self._cumulative_counts = offsets_of(view.catalog.train_counts()) if by_popularity else None
        self._kept: list[Round] | None = None

    def __len__(self) -> int:
        """The number of users."""
        return len(self._users)

    def _sample(self, most: int | None) -> Ints:
        """The users to evaluate, at `most` this many.

        Users are stored in hash order, so the first of each part are a random sample that is cheap to read.
        """
        bounds = offsets_of(np.array([part.users for part in self._reader.parts], np.int64))
        size = min(most or len(self._reader), len(self._reader))
        return ranges(bounds[:-1], np.diff(bounds * size // max(len(self._reader), 1)))

    def _choose_users(self, settings: EvalSettings) -> Ints:
        """The users whose target counts, or an even sample of them."""
        known = self._view.known.get(self._split)
        counted = None if known is None else ~known
        if self._split == "valid" and settings.valid_after and len(self._reader):
            counted = self._are_later(settings) & (True if counted is None else counted)
            if not counted.any():
                raise UserError(
                    f"No validation target that is new to the model has a time after eval.valid_after="
                    f"{settings.valid_after}. Use a log with newer events, or train with data.split=none."
                )
        if counted is None:
            return self._sample(settings.max_users)
        users = np.flatnonzero(counted)
        return users[:: max(-(-len(users) // (settings.max_users or len(counted))), 1)]

    def _are_later(self, settings: EvalSettings) -> NDArray[np.bool_]:
        """Whether each user's validation target has a time after `eval.valid_after`."""
        later, after = [], settings.valid_after_microseconds
        for stored in self._reader.scan():
            if (times := stored.items.times) is None or after is None:
                return np.zeros(len(self._reader), bool)
            later.append(times[stored.items.offsets[:-1] + stored.train_events] // 1000 > after)
        return np.concatenate(later)

    def each(self) -> Iterable[Round]:
        """The rounds in order. All workers go through them together."""
        if self._kept is None:
            size = max(min(ROUND_USERS, _ROUND_NEGATIVES // max(self._negatives, 1)), self._group.size)
            rounds = (self._round(self._users[start : start + size]) for start in range(0, len(self), size))
            mean_length = sum(part.events for part in self._reader.parts) / max(len(self._reader), 1)
            if len(self) * (self._negatives + 6 * mean_length) > _KEPT_INDICES:
                return rounds
            self._kept = list(rounds)
        return self._kept

    def _round(self, users: Ints) -> Round:
        shares = np.array_split(users, self._group.size)
        mine = shares[self._group.rank]
        stored = self._reader.take(mine)
        items = self._view.renumber(stored.items)
        ends = stored.target_places(self._split)
        targets, before, through = items.values[items.offsets[:-1] + ends], items.cut(0, ends), items.cut(0, ends + 1)
        histories = before.where(before.values != UNKNOWN_ITEM)
        unknown = targets == UNKNOWN_ITEM
        repeated = np.bincount(histories.owners, histories.values == targets[histories.owners], len(mine)) > 0
        missed = unknown | (histories.lengths == 0) | (repeated & self._exclude)

        # Those who miss for want of a known item are ranked with item 0 in its place.
        histories, targets = histories.or_else(0), targets.clip(0)
        known = through.where(through.values != UNKNOWN_ITEM).or_else(0).distinct()
        only_target = Ragged(targets, np.arange(len(mine) + 1))
        arrays = (targets, histories.values[histories.offsets[1:] - 1], stored.train_events, missed, unknown, repeated)
        lists = (histories.distinct(), known) if self._exclude else (only_target.cut(0, 0 * ends), only_target)
        drawn = {protocol: self._draw(protocol, known, mine) for protocol in self.protocols if protocol != "full"}

        all_arrays, all_lists, all_drawn = zip(*self._group.gather((arrays, lists, drawn)), strict=True)
        targets, lasts, train_events, missed, unknown, repeated = map(np.concatenate, zip(*all_arrays, strict=True))
        seen, excluded = map(Ragged.concatenate, zip(*all_lists, strict=True))
        drawn = {protocol: np.concatenate([part[protocol] for part in all_drawn]) for protocol in drawn}
        sizes = [len(share) for share in shares]
        return Round(histories, sizes, targets, lasts, train_events, seen, excluded, missed, unknown, repeated, drawn)

    def _draw(self, protocol: str, known: Ragged, users: Ints) -> Ints:
        # The run's seed has no part in this: every model meets the same negatives.
        count, seed = sampled_negatives(protocol), randomness.derive_seed(self._split, protocol)
        if self._cumulative_counts is not None and protocol.startswith("popular"):
            return negatives.popular_unseen(known, users, count, self._cumulative_counts, seed).astype(np.int32)
        return negatives.distinct_unseen(known, users, count, self._view.catalog.size, seed).astype(np.int32)
