"""Decides for each held-out target whether a model has trained on it. Where that cannot be told, it has."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.artifacts.trained import NEVER, Trained
from seqrec_dist.core import dates
from seqrec_dist.core.ragged import Ints
from seqrec_dist.data.catalog import UNKNOWN_ITEM
from seqrec_dist.data.dataset import HELD_OUT, Dataset, KnownTargets, Split
from seqrec_dist.data.digests import Digests, scan_digests

_YEAR_1985 = dates.microseconds("1985-01-01") * 1000


@dataclass(frozen=True)
class _Users:
    """A split's users.

    targets, firsts: each one's target and first event. times, unnamed: the target's time, and whether it lacks an id.
    repeated: the digests of all events before a target that have its item.
    """

    targets: Digests
    firsts: Digests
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
    users, manifest = _read_users(dataset, split), dataset.manifest
    targets, repeated = _Index(users.targets.pairs), _Index(users.repeated)
    first_pairs, first_events = _Index(users.firsts.pairs), _Index(users.firsts.events)
    known, at_other_time, had_first_pair, had_first_event = np.zeros((4, len(users.times)), bool)
    for events in trained.digests():
        had_first_pair[first_pairs.find(events.pairs)[1]] = True
        had_first_event[first_events.find(events.events)[1]] = True
        present, owners = targets.find(events.pairs)
        events, own = events[present], users.targets[owners]
        same, earlier = events.marks == own.marks, repeated.find(events.events)[0]
        known[owners[same | (~earlier & ~(events.timed & own.timed))]] = True
        at_other_time[owners[~earlier]] = True

    # The users' first events tell whether the two logs agree. Times may have been shifted or rounded in between.
    if 2 * had_first_event.sum() <= had_first_pair.sum():
        known |= at_other_time
    # Sessions in place of users are the same events under other ids.
    regrouped = manifest.settings["user"] != trained.user and 2 * had_first_pair.sum() < len(known)
    regrouped = regrouped and (manifest.train_until is not None or manifest.source == trained.source)
    untold = users.unnamed | regrouped
    # Release 0.1.0 put dates such as 20240131 in the 1970s, where they would seem older than every target.
    misdated = NEVER < trained.unlisted_until < _YEAR_1985 < users.times.max()
    return known | misdated | (users.times <= trained.unlisted_until) | (untold & (users.times <= trained.until))


def _read_users(dataset: Dataset, split: Split) -> _Users:
    targets, firsts, times, unnamed, repeated = [], [], [], [], []
    for stored, digests in scan_digests(dataset, split):
        events = stored.items
        places = events.offsets[:-1] + stored.target_places(split)
        targets.append(digests[places])
        firsts.append(digests[events.offsets[:-1]])
        # An event without a time may be as old as any.
        times.append(np.full(len(places), NEVER + 1) if events.times is None else events.times[places])
        unnamed.append(events.values[places] == UNKNOWN_ITEM)
        of_target = places[events.owners]
        is_earlier = np.arange(len(of_target)) < of_target
        repeated.append(digests[is_earlier & (events.values == events.values[of_target])].events)
    arrays = map(np.concatenate, (times, unnamed, repeated))
    return _Users(Digests.concatenate(targets), Digests.concatenate(firsts), *arrays)
