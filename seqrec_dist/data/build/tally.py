"""Adds up the partitions' statistics, for a dataset's manifest."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from seqrec_dist.core.event_columns import Coding
from seqrec_dist.data.build.partition import Written
from seqrec_dist.data.dataset import REPEATED
from seqrec_dist.data.repeats import RepeatCounts, Repeats
from seqrec_dist.data.type_returns import ReturnCounts


class Tally:
    def __init__(self, num_items: int) -> None:
        self.train_counts = np.zeros(num_items, np.int64)
        self._totals = Counter[str]()
        self._train_weight = 0.0
        self._lengths = Counter[int]()
        self._repeats = RepeatCounts()
        self._returns: ReturnCounts | None = None
        self._times: dict[str, list[int]] = defaultdict(list)

    def add(self, written: Written) -> None:
        self.train_counts[written.items] += written.train_counts
        self._totals += written.totals
        self._train_weight += written.train_weight
        self._lengths += written.lengths
        self._repeats += written.repeats
        if written.returns:
            self._returns = self._returns + written.returns if self._returns else written.returns
        for name, time in written.times.items():
            self._times[name].append(time)

    @property
    def dropped(self) -> dict[str, int]:
        untested = "in the test period, of a user with no target there"
        return {REPEATED: self._totals["duplicates"], untested: self._totals["untested"]}

    def facts(self, types: Coding | None) -> dict[str, Any]:
        """Values for the fields of `Manifest` that describe the events."""
        totals, lengths, times = self._totals, self._lengths, self._times
        sizes = sorted(lengths)
        events = sum(size * lengths[size] for size in sizes)
        return {name: totals[name] for name in ("train_users", "train_events", "train_targets", "new_targets")} | {
            "users": lengths.total(),
            "events": events,
            "median_length": sizes[np.searchsorted(np.cumsum([lengths[size] for size in sizes]), lengths.total() / 2)],
            "longest": sizes[-1],
            "repeat_share": totals["repeats"] / max(totals["train_events"], 1),
            "tied_share": totals["tied"] / (events + totals["untested"]),
            "mean_weight": self._train_weight / totals["train_targets"] if totals["train_targets"] else 1.0,
            "train_until": max(times["trained"], default=None),
            "span": [min(times["first"]), max(times["last"])] if times["first"] else None,
            "repeats": Repeats.of(self._repeats),
            "returns": self._returns.by_type(types.values or []) if self._returns and types else {},
        }
