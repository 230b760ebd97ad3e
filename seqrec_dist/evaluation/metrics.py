"""Ranking metrics, as trec_eval defines them: of a list for each target, or of one list for all of a user's targets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints

Metrics = dict[str, float]
Floats = NDArray[np.float64]
# Each target's rank by protocol. Ranks count from 1, and a miss is infinite.
Ranks = dict[str, Floats]


@dataclass(frozen=True)
class Ranked:
    """The `ranks` of some targets, and their `users`, in rising order. `targets` is as in `eval.targets`."""

    ranks: Ranks
    users: Ints
    targets: str = "first"

    def where(self, kept: NDArray[np.bool_]) -> Self:
        """Some of the targets, at the ranks that they have."""
        ranks = {protocol: ranked[kept] for protocol, ranked in self.ranks.items()}
        return replace(self, ranks=ranks, users=self.users[kept])

    @property
    def list_users(self) -> Ints:
        """The user of each list."""
        return np.unique(self.users) if self.targets == "all" else self.users

    def per_list(self, protocol: str, cutoffs: Iterable[int]) -> Iterator[tuple[str, Floats]]:
        """Each metric's name, and its value for each list."""
        ranks = self.ranks[protocol]
        return _of_sets(ranks, self.users, cutoffs) if self.targets == "all" else _of_single_targets(ranks, cutoffs)

    def summary(self, cutoffs: Iterable[int]) -> dict[str, Metrics]:
        """The mean of each metric over the lists, by protocol. It is empty if there are no targets."""
        counts = {"users": len(np.unique(self.users))} | (
            {} if self.targets == "first" else {"targets": len(self.users)}
        )
        return {
            protocol: {name: float(values.mean()) for name, values in self.per_list(protocol, cutoffs)} | counts
            for protocol in (self.ranks if len(self.users) else ())
        }


def in_one_list(ranks: Floats, users: Ints, among_each_other: bool) -> Floats:
    """The places in one list for each user, given each target's own rank, in which it lost all ties.

    `among_each_other` tells whether those ranks count the user's other targets. Targets that tie follow each other.
    """
    found = np.flatnonzero(np.isfinite(ranks))
    found = found[np.lexsort([ranks[found], users[found]])]
    earlier, places = _earlier(users[found]), ranks.copy()
    if among_each_other:
        # A target stands before each later one of its user. The offsets keep the users apart.
        offsets = np.cumsum(earlier == 0) * (int(ranks[found].max(initial=0)) + len(found))
        latest = ranks[found].astype(np.int64) - earlier + offsets
        places[found] = np.minimum.accumulate(latest[::-1])[::-1] - offsets + earlier
    else:
        places[found] += earlier
    return places


def _earlier(users: Ints) -> Ints:
    """How many entries of the same user precede each one. The users are sorted."""
    return np.arange(len(users)) - np.searchsorted(users, users)


def _of_single_targets(ranks: Floats, cutoffs: Iterable[int]) -> Iterator[tuple[str, Floats]]:
    gains = 1 / np.log2(ranks + 1)
    for cutoff in cutoffs:
        yield f"hr@{cutoff}", (ranks <= cutoff).astype(np.float64)
        yield f"ndcg@{cutoff}", gains * (ranks <= cutoff)
    yield "mrr", 1 / ranks


def _of_sets(ranks: Floats, users: Ints, cutoffs: Iterable[int]) -> Iterator[tuple[str, Floats]]:
    ranks, earlier = ranks[np.lexsort([ranks, users])], _earlier(users)
    firsts = np.flatnonzero(earlier == 0)

    def per_user(values: np.ndarray) -> Floats:
        return np.add.reduceat(values, firsts, dtype=np.float64)

    relevant = per_user(np.ones(len(ranks)))
    for cutoff in cutoffs:
        hit = ranks <= cutoff
        yield f"hr@{cutoff}", hit[firsts].astype(np.float64)
        yield f"ndcg@{cutoff}", per_user(hit / np.log2(ranks + 1)) / per_user((earlier < cutoff) / np.log2(earlier + 2))
        yield f"recall@{cutoff}", per_user(hit) / relevant
        yield f"precision@{cutoff}", per_user(hit) / cutoff
        yield f"map@{cutoff}", per_user(hit * (earlier + 1) / ranks) / relevant
    yield "mrr", 1 / ranks[firsts]
