"""The targets of a split, a round at a time, with their histories, exclusions and sampled negatives."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core import randomness
from seqrec_dist.core.event_columns import TIMES, TYPES, WEIGHTS, Codings
from seqrec_dist.core.ragged import Ints, Ragged, offsets_of, ranges
from seqrec_dist.data.catalog import UNKNOWN_ITEM
from seqrec_dist.data.dataset import Histories, Reader
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.questions import Questions, ask, ask_since
from seqrec_dist.evaluation.settings import EvalSettings, sampled_negatives
from seqrec_dist.objectives import negatives

# The most users, and sampled negatives, that all workers together rank at a time.
ROUND_USERS = 4096
_ROUND_NEGATIVES = 2**21
# A sample grows by so many users at a time.
_SAMPLED_USERS = 2048
# About the most events in one worker's histories of a round.
_ROUND_EVENTS = 2**23
# Rounds are kept for the next pass if they hold fewer item indices than this.
_KEPT_INDICES = 2**25


@dataclass(frozen=True)
class Round:
    """Some targets that are ranked together.

    `histories` are those of this worker's targets, with columns in these `codings`. The rest covers every worker's
    targets, `sizes[w]` of them from worker `w`.

    users: each target's user, by number. types: as in `Questions`. lasts: the last item of its history.
    seen: the distinct items that may not be recommended. excluded: those and the target.
    missed: whether the target counts as a miss whatever its score. unknown: whether the catalog lacks it.
    repeated: whether the history has it.
    """

    histories: Ragged
    codings: Codings
    sizes: list[int]
    users: Ints
    targets: Ints
    types: NDArray[np.uint64]
    lasts: Ints
    train_events: Ints
    missed: NDArray[np.bool_]
    unknown: NDArray[np.bool_]
    repeated: NDArray[np.bool_]
    seen: Ragged
    excluded: Ragged
    negatives: dict[str, Ints]


class Rounds:
    """The histories have those of the event `columns` that the dataset has.

    With `since`, the targets are those of `questions.ask_since`.
    """

    def __init__(
        self,
        view: View,
        split: Literal["valid", "test"],
        protocols: Sequence[str],
        settings: EvalSettings,
        group: Group,
        columns: Collection[str] = (),
        since: int | None = None,
    ) -> None:
        self._view = view
        self._reader = Reader(view.dataset, split, {*columns, WEIGHTS, TYPES, *([] if since is None else [TIMES])})
        self._split = split
        self._exclusion = settings.exclusion
        self._group = group
        self._since = since
        self.targets = (settings.targets or "first") if since is None else "all"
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
        parts = [part for part in self._reader.parts if self.targets == "each" or not part.new]
        bounds = offsets_of(np.array([part.users for part in parts], np.int64))
        size = min(most or bounds[-1], bounds[-1])
        return ranges(bounds[:-1], np.diff(bounds * size // max(bounds[-1], 1)))

    def _choose_users(self, settings: EvalSettings) -> Ints:
        """The users whose targets count, or an even sample of them."""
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
        users = np.flatnonzero(counted[: self._view.dataset.manifest.users_in(self._split, self.targets == "each")])
        return users[:: max(-(-len(users) // (settings.max_users or len(counted))), 1)]

    def _are_later(self, settings: EvalSettings) -> NDArray[np.bool_]:
        """Whether each user's first validation target has a time after `eval.valid_after`."""
        later, after = [], settings.valid_after_microseconds
        for stored in self._reader.scan():
            if (times := stored.items.columns.get(TIMES)) is None or after is None:
                return np.zeros(len(self._reader), bool)
            later.append(times[ask(stored, "valid", "first").places] // 1000 > after)
        return np.concatenate(later)

    def each(self) -> Iterable[Round]:
        """The rounds in order. All workers go through them together."""
        if self._kept is None:
            mean_length = sum(part.events for part in self._reader.parts) / max(len(self._reader), 1)
            most_targets = len(self) * (1 if self.targets == "first" else mean_length)
            if most_targets * (self._negatives + 6 * mean_length) > _KEPT_INDICES:
                return self._rounds(self._users)
            self._kept = list(self._rounds(self._users))
        return self._kept

    def of_first(self, users: int) -> Iterator[Round]:
        """The rounds of only so many users."""
        return self._rounds(self._users[:users])

    def sample(self, users: int, targets_each: int) -> Iterator[Round]:
        """Rounds with about so many users who have targets, and with only the first few of each one's."""
        found: set[int] = set()
        for start in range(0, len(self), _SAMPLED_USERS):
            for round_ in self._rounds(self._users[start : start + _SAMPLED_USERS], targets_each):
                found.update(round_.users.tolist())
                yield round_
            if len(found) >= users:
                return

    def _rounds(self, users: Ints, targets_each: int | None = None) -> Iterator[Round]:
        group = self._group
        size = max(min(ROUND_USERS, _ROUND_NEGATIVES // max(self._negatives, 1)), group.size)
        for start in range(0, len(users), size):
            mine = np.array_split(users[start : start + size], group.size)[group.rank]
            stored = self._reader.take(mine)
            asked = ask(stored, self._split, self.targets) if self._since is None else ask_since(stored, self._since)
            if targets_each:
                asked = asked.take(np.arange(len(asked)) - np.searchsorted(asked.owners, asked.owners) < targets_each)
            # Users with many targets or long histories take several rounds.
            costs = offsets_of(np.maximum(asked.through, _ROUND_EVENTS // -(-size // group.size)))
            rounds = max(group.gather(-(-int(costs[-1]) // _ROUND_EVENTS)))
            for first, stop in pairwise(np.searchsorted(costs, np.linspace(0, costs[-1], rounds + 1)).tolist()):
                if (round_ := self._round(mine, stored, asked.take(slice(first, stop)))).targets.size:
                    yield round_

    def _round(self, users: Ints, stored: Histories, asked: Questions) -> Round:
        items, manifest = self._view.renumber(stored.items), self._view.dataset.manifest
        targets, starts = items.values[asked.places], items.offsets[asked.owners]
        before = items.spans(starts, asked.history)
        histories, seen = before.where(before.values != UNKNOWN_ITEM), self._exclusion.of(before, manifest.types)
        repeated, barred = (some.count(some.values == targets[some.owners]) > 0 for some in (histories, seen))
        unknown = targets == UNKNOWN_ITEM
        missed = unknown | (histories.lengths == 0) | barred

        # Those who miss for want of a known item are ranked with item 0 in its place.
        histories, targets = histories.or_else(0), targets.clip(0)
        drawn = {}
        if sampled := [protocol for protocol in self.protocols if protocol != "full"]:
            through = Ragged(items.values, items.offsets).spans(starts, asked.through)
            known = through.where(through.values != UNKNOWN_ITEM).or_else(0).distinct()
            drawn = {name: self._draw(name, known, users[asked.owners] | asked.turns << 32) for name in sampled}

        lasts, train_events = histories.values[histories.offsets[1:] - 1], stored.train_events[asked.owners]
        arrays = (users[asked.owners], targets, asked.types, lasts, train_events, missed, unknown, repeated)
        mine = (arrays, (seen.distinct(), seen.joined(Ragged.of_rows(targets[:, None]))), drawn)
        all_arrays, all_lists, all_drawn = zip(*self._group.gather(mine), strict=True)
        joined: list[Any] = list(map(np.concatenate, zip(*all_arrays, strict=True)))
        joined += map(Ragged.concatenate, zip(*all_lists, strict=True))
        joined.append({protocol: np.concatenate([part[protocol] for part in all_drawn]) for protocol in drawn})
        return Round(histories, manifest.codings, [len(some[0]) for some in all_arrays], *joined)

    def _draw(self, protocol: str, known: Ragged, users: Ints) -> Ints:
        # The run's seed has no part in this: every model meets the same negatives.
        count, seed = sampled_negatives(protocol), randomness.derive_seed(self._split, protocol)
        if self._cumulative_counts is not None and protocol.startswith("popular"):
            return negatives.popular_unseen(known, users, count, self._cumulative_counts, seed).astype(np.int32)
        return negatives.distinct_unseen(known, users, count, self._view.catalog.size, seed).astype(np.int32)
