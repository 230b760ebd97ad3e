"""The baselines that stand beside a model. All rank by counts in whole numbers, shard by shard, and lose their ties."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints, Ragged, offsets_of
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.evaluation.counting import ITEM, count_pairs, count_recent
from seqrec_dist.evaluation.evaluator import Ranker
from seqrec_dist.evaluation.metrics import Ranks
from seqrec_dist.evaluation.rounds import Round, Rounds
from seqrec_dist.ops.sparse_ranks import count_lifted
from seqrec_dist.tables.routes import shard_range

# PCTM's weights, in units of this much: of a pair at each distance, and of a history's events from the newest back.
_UNIT = 1024
_BY_DISTANCE = [round(_UNIT * distance**-0.5) for distance in range(1, 11)]
_BY_AGE = np.rint(_UNIT * 0.6 ** np.arange(15)).astype(np.int64)


def baseline(name: str, view: View, rounds: Rounds, group: Group) -> Ranker:
    """The baseline of this name, for the users of `rounds`. All workers call this together."""
    if name == "markov":
        return Counts(view, group, count_pairs(view, group, _latest_items(view, rounds, group, 1), [1]))
    if name == "pctm":
        wanted = _latest_items(view, rounds, group, len(_BY_AGE))
        return Pctm(view, group, *count_pairs(view, group, wanted, _BY_DISTANCE))
    if name == "repeat":
        return Repeat(view, group)
    return Counts(view, group, recent=count_recent(view, group) if name == "recent" else 0)


def _ages(histories: Ragged) -> Ints:
    """How many events follow each one in its history."""
    return histories.offsets[1:][histories.owners] - 1 - np.arange(len(histories.values))


def _latest_items(view: View, rounds: Rounds, group: Group, count: int) -> NDArray[np.bool_]:
    """Whether each item is among the last `count` of some evaluated history."""
    wanted = np.zeros(view.catalog.size, bool)
    for round_ in rounds.each():
        wanted[np.concatenate(group.gather(round_.histories.last(count).values))] = True
    return wanted


def _above_all(counts: Ints, group: Group) -> int:
    """A number above every worker's counts. A score of so many times one number plus a count orders by both in turn."""
    return 1 + max(group.gather(int(counts.max(initial=0))))


def _summed(values: Ints, group: Group) -> Ints:
    return group.sum(torch.from_numpy(values)).numpy()


class _SortedLists:
    """Counts, for a list and a number, the list's values that are at least that number."""

    def __init__(self, lists: Ints, values: Ints) -> None:
        self._levels = np.unique(values)
        self._keys = np.sort(self._key(lists, values))

    def _key(self, lists: Ints, values: Ints) -> Ints:
        return lists.astype(np.int64) << 32 | np.searchsorted(self._levels, values)

    def at_least(self, lists: Ints, values: Ints) -> Ints:
        ends = np.searchsorted(self._keys, lists.astype(np.int64) + 1 << 32)
        return ends - np.searchsorted(self._keys, self._key(lists, values))


class Counts:
    """Orders items by how often they followed the user's last item in training, and then by their training events.

    Without `transitions` this is popularity. They are sorted keys `from << 32 | to` and their counts, for the
    items `to` of this worker's shard. That shard's `recent` counts, if any, go before those of all time.
    """

    def __init__(
        self, view: View, group: Group, transitions: tuple[Ints, Ints] | None = None, recent: Ints | int = 0
    ) -> None:
        self._group = group
        self._owned = shard_range(view.catalog.size, group)
        counts = view.catalog.train_counts(self._owned)
        self._counts = recent * _above_all(counts, group) + counts
        self._sorted_counts = np.sort(self._counts)
        self._above_any_count = _above_all(self._counts, group)
        pairs, times = transitions or (np.zeros(0, np.int64),) * 2
        popularity = self._counts[(pairs & ITEM) - self._owned.start]
        self._by_score = _SortedLists(pairs >> 32, times * self._above_any_count + popularity)
        self._by_popularity = _SortedLists(pairs >> 32, popularity)
        self._pairs, self._times = np.append(pairs, np.iinfo(np.int64).max), np.append(times, 0)

    def __call__(self, round_: Round, protocols: list[str]) -> Ranks:
        lasts = round_.lasts
        bars = _summed(self._scores(lasts, round_.targets).clip(0), self._group)
        ranks: Ranks = {}
        for protocol in protocols:
            if protocol == "full":
                ahead = len(self._counts) - np.searchsorted(self._sorted_counts, bars)
                ahead += self._by_score.at_least(lasts, bars) - self._by_popularity.at_least(lasts, bars)
                users = round_.excluded.owners
                hidden = self._scores(lasts[users], round_.excluded.values) >= bars[users]
                ahead -= np.bincount(users[hidden], minlength=len(bars))
            else:
                ahead = (self._scores(lasts[:, None], round_.negatives[protocol]) >= bars[:, None]).sum(1)
            ranks[protocol] = 1 + _summed(ahead, self._group).astype(np.float64)
        return ranks

    def _scores(self, lasts: Ints, items: Ints) -> Ints:
        """Each item's score after the `lasts` items, or -1 for items of other shards."""
        owned = (items >= self._owned.start) & (items < self._owned.stop)
        pairs = (lasts.astype(np.int64) << 32 | items)[owned]
        places = np.searchsorted(self._pairs, pairs)
        times = np.where(self._pairs[places] == pairs, self._times[places], 0)
        scores = np.full(items.shape, -1)
        scores[owned] = times * self._above_any_count + self._counts[items[owned] - self._owned.start]
        return scores


class _ByHistory(ABC):
    """Orders items by a weighted sum of rows of a sparse matrix, a row for each of a history's events.

    Among equals the more popular one goes first.
    """

    def __init__(self, view: View, group: Group) -> None:
        self._group = group
        self._owned = shard_range(view.catalog.size, group)
        self._counts = view.catalog.train_counts(self._owned)
        self._sorted_counts = np.sort(self._counts)
        self._above_any_count = _above_all(self._counts, group)

    @abstractmethod
    def terms(self, histories: Ragged) -> tuple[Ints, Ints, Ints]:
        """The `offsets`, `terms` and `entries` of `count_lifted` for all workers' histories, given this one's."""

    def __call__(self, round_: Round, protocols: list[str]) -> Ranks:
        offsets, terms, entries = self.terms(round_.histories)
        terms[:, 2] *= self._above_any_count
        users = len(round_.targets)

        def rank(asked: Ragged, bars: Ints) -> tuple[Ints, Ints, Ints]:
            """How many items pass each bar by their lift, and the user and score of each asked item of this shard."""
            own = asked.where((asked.values >= self._owned.start) & (asked.values < self._owned.stop))
            own = Ragged(own.values - self._owned.start, own.offsets)
            lifted, lifts = count_lifted(offsets, terms, entries, self._counts, bars, own)
            return lifted, own.owners, self._counts[own.values] + lifts

        bars: Ints = np.zeros(users, np.int64)
        _, owners, scores = rank(Ragged.of_rows(round_.targets[:, None]), bars)
        bars[owners] = scores
        bars, ranks = _summed(bars, self._group), {}
        for protocol in protocols:
            if protocol == "full":
                lifted, owners, scores = rank(round_.excluded, bars)
                ahead = lifted + len(self._counts) - np.searchsorted(self._sorted_counts, bars)
                ahead -= np.bincount(owners[scores >= bars[owners]], minlength=users)
            else:
                _, owners, scores = rank(Ragged.of_rows(round_.negatives[protocol]), bars)
                ahead = np.bincount(owners[scores >= bars[owners]], minlength=users)
            ranks[protocol] = 1 + _summed(ahead, self._group).astype(np.float64)
        return ranks


class Repeat(_ByHistory):
    """The user's own items, the latest first."""

    def terms(self, histories: Ragged) -> tuple[Ints, Ints, Ints]:
        histories = Ragged.concatenate(self._group.gather(histories))
        # In reverse, the first of a user's events with an item is the latest.
        pairs, latest = np.unique((histories.owners << 32 | histories.values)[::-1], return_index=True)
        owned = ((pairs & ITEM) >= self._owned.start) & ((pairs & ITEM) < self._owned.stop)
        pairs, places = pairs[owned], (histories.lengths[histories.owners] - _ages(histories))[::-1][latest[owned]]
        rows, users = np.searchsorted(pairs, np.arange(len(histories) + 1) << 32), np.ones(len(histories), np.int64)
        entries = np.stack([(pairs & ITEM) - self._owned.start, places], axis=1)
        return offsets_of(users), np.stack([rows[:-1], rows[1:], users], axis=1), entries


class Pctm(_ByHistory):
    """The sum of `0.6 ** age * log(1 + C[h, item])` over the history's items `h`.

    `C[a, b]` counts `b` up to ten events after `a`, each time by one over the root of the distance.
    """

    def __init__(self, view: View, group: Group, pairs: Ints, counts: Ints) -> None:
        super().__init__(view, group)
        self._rows = np.searchsorted(pairs, np.arange(view.catalog.size + 1) << 32)
        values = np.rint(_UNIT * np.log1p(counts / _UNIT)).astype(np.int64)
        self._entries = np.stack([(pairs & ITEM) - self._owned.start, values], axis=1)

    def terms(self, histories: Ragged) -> tuple[Ints, Ints, Ints]:
        latest = Ragged.concatenate(self._group.gather(histories.last(len(_BY_AGE))))
        terms = [self._rows[latest.values], self._rows[latest.values + 1], _BY_AGE[_ages(latest)]]
        return latest.offsets, np.stack(terms, axis=1), self._entries
