"""How much a log's users return to items. Each user counts once, and no single one decides."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np

from seqrec_dist.core.ragged import Ragged

# Users by the thousandths of their targets that are repeats, rounded up, and by whether their last event is one.
RepeatCounts = Counter[tuple[int, bool]]


def _ends_in_repeat(histories: Ragged) -> np.ndarray:
    """Whether each history's last item occurs earlier in it."""
    lasts = histories.values[histories.offsets[1:] - 1]
    return np.bincount(histories.owners, histories.values == lasts[histories.owners], len(histories)) > 1


def count_repeats(histories: Ragged) -> RepeatCounts:
    """Counts that add up over parts of a log. Users with one event have no target, and are left out."""
    histories = Ragged(histories.values, histories.offsets).take(np.flatnonzero(histories.lengths > 1))
    distinct = Ragged(histories.values + 1, histories.offsets).distinct()  # version 1 holds unknown items as -1
    thousandths = -(-1000 * (histories.lengths - distinct.lengths) // (histories.lengths - 1))
    kinds, counts = np.unique(2 * thousandths + _ends_in_repeat(histories), return_counts=True)
    return Counter({(int(kind) // 2, bool(kind % 2)): int(count) for kind, count in zip(kinds, counts, strict=True)})


@dataclass(frozen=True)
class Repeats:
    """Shares among all users but the one who repeats most, if there are others. Held-out events count too.

    users: those who repeat at all. targets: the mean share of repeats in a user's targets.
    last_events: the users whose last event is a repeat.
    """

    users: float
    targets: float
    last_events: float

    @classmethod
    def of(cls, counts: RepeatCounts) -> Self:
        if counts.total() > 1:
            counts = counts - Counter([max(counts)])
        users = max(counts.total(), 1)
        return cls(
            sum(count for (thousandths, _), count in counts.items() if thousandths) / users,
            sum(count * thousandths for (thousandths, _), count in counts.items()) / 1000 / users,
            sum(count for (_, last), count in counts.items() if last) / users,
        )
