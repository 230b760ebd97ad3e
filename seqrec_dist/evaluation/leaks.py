"""Decides for each user whether a model has trained on a held-out target of theirs. Where that is unclear, it has."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.artifacts.trained import NEVER, Trained
from seqrec_dist.core import dates
from seqrec_dist.core.event_columns import TIMES
from seqrec_dist.core.ragged import Ints
from seqrec_dist.data.dataset import HELD_OUT, Dataset, KnownTargets, Split
from seqrec_dist.data.digests import Digests, scan_digests

_YEAR_1985 = dates.microseconds("1985-01-01") * 1000


@dataclass(frozen=True)
class _Targets:
    """A split's targets.

    users, digests, times, unnamed: each one's user by number, its digests, its time, and whether it lacks an id.
    firsts: each user's first event. repeated: the digests of all events before a user's targets that have their items.
    """

    digests: Digests
    firsts: Digests
    users: Ints
    times: Ints
    unnamed: NDArray[np.bool_]
    repeated: NDArray[np.uint64]


class _Index:
    """Finds digests among these."""

    def __init__(self, digests: NDArray[np.uint64]) -> None:
        self._order = np.argsort(digests)
        self._sorted = digests[self._order]

    def find(self, digests: NDArray[np.uint64]) -> tuple[NDArray[np.bool_], Ints]:
        """Which of the `digests` are present, and the places of those."""
        if not len(self._sorted):
            return np.zeros(len(digests), bool), self._order
        places = np.searchsorted(self._sorted, digests).clip(max=len(self._sorted) - 1)
        present = self._sorted[places] == digests
        return present, self._order[places[present]]


def known_targets(trained: Trained, dataset: Dataset) -> KnownTargets:
    if trained.fingerprint == dataset.manifest.fingerprint:
        return trained.known
    found = {split: _known(trained, dataset, split) for split in HELD_OUT if dataset.manifest.users_in(split)}
    return {split: known for split, known in found.items() if known.any()}


def _known(trained: Trained, dataset: Dataset, split: Split) -> NDArray[np.bool_]:
    """A target is new if each event of its user and item that the model trained on is shown to be another.

    That is shown by finding the event earlier in the history, or by its other time where both logs keep the same times.
    """
    found, manifest = _read_targets(dataset, split), dataset.manifest
    # Where a user's targets repeat an item, the pair finds only one of them. One is enough to leave the user out.
    pairs, exact, repeated = _Index(found.digests.pairs), _Index(found.digests.events), _Index(found.repeated)
    first_pairs, first_events = _Index(found.firsts.pairs), _Index(found.firsts.events)
    known, at_other_time = np.zeros((2, len(found.times)), bool)
    had_first_pair, had_first_event = np.zeros((2, len(found.firsts.pairs)), bool)
    for events in trained.digests():
        had_first_pair[first_pairs.find(events.pairs)[1]] = True
        had_first_event[first_events.find(events.events)[1]] = True
        present, owners = pairs.find(events.pairs)
        events, own = events[present], found.digests[owners]
        earlier = repeated.find(events.events)[0]
        known[exact.find(events.events)[1]] = True
        known[owners[~earlier & ~(events.timed & own.timed)]] = True
        at_other_time[owners[~earlier]] = True

    # The users' first events tell whether the two logs agree. Times may have been shifted or rounded in between.
    if 2 * had_first_event.sum() <= had_first_pair.sum():
        known |= at_other_time
    # Sessions in place of users are the same events under other ids.
    regrouped = manifest.settings["user"] != trained.user and 2 * had_first_pair.sum() < len(had_first_pair)
    regrouped = regrouped and (manifest.train_until is not None or manifest.source == trained.source)
    untold = found.unnamed | regrouped
    # Release 0.1.0 put dates such as 20240131 in the 1970s, where they would seem older than every target.
    misdated = NEVER < trained.unlisted_until < _YEAR_1985 < found.times.max()
    known |= misdated | (found.times <= trained.unlisted_until) | (untold & (found.times <= trained.until))
    return np.bincount(found.users, known, len(had_first_pair)) > 0


def _read_targets(dataset: Dataset, split: Split) -> _Targets:
    targets, firsts, users, times, unnamed, repeated, count = [], [], [], [], [], [], 0
    for stored, digests in scan_digests(dataset, split):
        events, (starts, stops) = stored.items, stored.period(split)
        places = stored.targets(starts, stops)
        targets.append(digests[places.values])
        firsts.append(digests[events.offsets[:-1]])
        users.append(count + places.owners)
        # An event without a time may be as old as any.
        times.append(events.columns.get(TIMES, np.full(len(events.values), NEVER + 1))[places.values])
        unnamed.append(events.values[places.values] < 0)
        earlier = digests[events.places < starts[events.owners]]
        repeated.append(earlier[_Index(targets[-1].pairs).find(earlier.pairs)[0]].events)
        count += len(events)
    arrays = map(np.concatenate, (users, times, unnamed, repeated))
    return _Targets(Digests.concatenate(targets), Digests.concatenate(firsts), *arrays)
