"""Popularity, and a first-order Markov chain that falls back on it. Both rank by counting, shard by shard."""

import numpy as np
import torch

from seqrec_dist.core.ragged import Ints
from seqrec_dist.data.dataset import Reader
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.evaluation.evaluator import Ranks
from seqrec_dist.evaluation.rounds import Round, Rounds
from seqrec_dist.tables.routes import send_to_owners, shard_range

_SCANNED_EVENTS = 4_000_000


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
    items `to` of this worker's shard.
    """

    def __init__(self, view: View, group: Group, transitions: tuple[Ints, Ints] | None = None) -> None:
        self._group = group
        self._owned = shard_range(view.catalog.size, group)
        self._counts = view.catalog.train_counts(self._owned)
        self._sorted_counts = np.sort(self._counts)
        self._above_any_count = 1 + max(group.gather(int(self._counts.max(initial=0))))
        pairs, times = transitions or (np.zeros(0, np.int64),) * 2
        popularity = self._counts[(pairs & 0xFFFFFFFF) - self._owned.start]
        self._by_score = _SortedLists(pairs >> 32, times * self._above_any_count + popularity)
        self._by_popularity = _SortedLists(pairs >> 32, popularity)
        self._pairs, self._times = np.append(pairs, np.iinfo(np.int64).max), np.append(times, 0)

    def __call__(self, round_: Round, protocols: list[str]) -> Ranks:
        lasts = round_.lasts
        bars = self._sum(self._scores(lasts, round_.targets).clip(0))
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
            ranks[protocol] = 1 + self._sum(ahead).astype(np.float64)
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

    def _sum(self, values: Ints) -> Ints:
        return self._group.sum(torch.from_numpy(values)).numpy()


def count_transitions(view: View, rounds: Rounds, group: Group) -> tuple[Ints, Ints]:
    """The training transitions from the evaluated users' last items into this shard. Workers share the reading."""
    wanted = np.zeros(view.catalog.size + 1, bool)  # the last entry is where an unknown item points
    for round_ in rounds.each():
        wanted[round_.lasts] = True
    reader, found = Reader(view.dataset, "train"), [(np.zeros(0, np.int64),) * 2]
    mine = range(group.rank * len(reader) // group.size, (group.rank + 1) * len(reader) // group.size)
    size = max(_SCANNED_EVENTS * len(reader) // max(sum(part.events for part in reader.parts), 1), 1)
    for start in mine[::size]:
        stored = reader.take(np.arange(start, min(start + size, mine.stop)))
        items = view.renumber(stored.items)
        before, after = items.cut(0, stored.train_events - 1).values, items.cut(1, stored.train_events).values
        kept = wanted[before] & (after >= 0)
        found.append(np.unique(before[kept].astype(np.int64) << 32 | after[kept], return_counts=True))

    pairs, times = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(pairs & 0xFFFFFFFF)
    records = np.stack([pairs, times], axis=1)[order]
    pairs, times = send_to_owners([records], [records[:, 0] & 0xFFFFFFFF], view.catalog.size, group)[0].records.T
    pairs, which = np.unique(pairs, return_inverse=True)
    return pairs, np.bincount(which, times, len(pairs)).astype(np.int64)
