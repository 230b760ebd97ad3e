"""After which types of event a log's users go on to the same item. A type's name plays no part in that."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.event_columns import TYPES
from seqrec_dist.core.ragged import Ragged


@dataclass(frozen=True)
class Returns:
    """How much users go on to an item that they had under some type.

    users: the share of the users who do so at all. targets: the mean share of such events in a user's targets.
    repeats: among the users who have this type at all, the mean share of such events that repeat one.
    """

    users: float
    targets: float
    repeats: float


@dataclass(frozen=True)
class ReturnCounts:
    """Counts that add up over parts of a log. Each matrix is [earlier type, later type], by their codes.

    order: the pairs of a user and an item that had the one type before they first had the other.
    returning: the users with a target of the later type whose item they had under the earlier one.
    shares: the sum over users of those targets' share in all of theirs.
    having, repeats: for each type, its users, and the sum of their shares of repeats among its events.
    """

    users: int
    order: NDArray[np.float64]
    returning: NDArray[np.float64]
    shares: NDArray[np.float64]
    having: NDArray[np.float64]
    repeats: NDArray[np.float64]

    @classmethod
    def of(cls, histories: Ragged, is_target: NDArray[np.bool_], num_codes: int) -> Self:
        targets = np.bincount(histories.owners, is_target, len(histories))
        pairs = histories.owners << 32 | histories.values
        by_pair = np.argsort(pairs, kind="stable")
        first = np.append(True, np.diff(pairs[by_pair]) != 0)[: len(pairs)]
        # Only pairs with several events matter, and those are few.
        several = ~(first & np.append(first[1:], True))
        events, first = by_pair[several], first[several]
        types, users, is_target = histories.columns[TYPES][events], histories.owners[events], is_target[events]
        starts = np.flatnonzero(first)[np.cumsum(first) - 1]

        had = np.zeros((num_codes, len(events)), bool)
        for code in range(num_codes):
            before = np.cumsum(types == code) - (types == code)
            had[code] = before > before[starts]
        is_new_type = ~had[types, np.arange(len(events))]
        order, returning, shares = np.zeros((3, num_codes, num_codes))
        having, repeats = np.zeros((2, num_codes))
        for code in range(num_codes):
            typed = histories.count(histories.columns[TYPES] == code)
            having[code], repeats[code] = np.count_nonzero(typed), (1 / typed[users[had[code] & (types == code)]]).sum()
            order[code] = np.bincount(types[had[code] & is_new_type], minlength=num_codes)
            back = had[code] & is_target
            returning[code] = np.bincount(np.unique(users[back] * num_codes + types[back]) % num_codes, None, num_codes)
            shares[code] = np.bincount(types[back], 1 / targets[users[back]], num_codes)
        return cls(int(np.count_nonzero(targets)), order, returning, shares, having, repeats)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def by_type(self, names: list[str]) -> dict[str, Returns]:
        """Counts a return under the same type, or under one that usually comes later, as a purchase does after a view.

        A step back, as from a purchase to a view, is no reason to recommend the item again.
        """
        onward, users = self.order >= self.order.T, max(self.users, 1)
        returning, shares = (self.returning * onward).max(1) / users, (self.shares * onward).sum(1) / users
        found = np.stack([returning, shares, self.repeats / self.having.clip(1)], axis=1).tolist()
        return {name: Returns(*found[code]) for code, name in enumerate(names, 1)}
