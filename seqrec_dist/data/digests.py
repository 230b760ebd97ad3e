"""Names each event by two digests that are the same in any dataset which holds it, and that give no id away.

An event's *pair* stands for its user and item. Its *mark* tells it from the user's other events with that item: it
stands for its time, or in a log without times for the filter and the user's history up to it.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqrec_dist.core import randomness
from seqrec_dist.core.event_columns import TIMES
from seqrec_dist.core.ragged import ranges
from seqrec_dist.data.catalog import UNKNOWN_ITEM, id_texts
from seqrec_dist.data.dataset import Dataset, Histories, Reader, Split

_IDS_AT_A_TIME = 1 << 20


@dataclass(frozen=True)
class Digests:
    """Some events' pairs and marks. A mark is odd if it stands for a time."""

    pairs: NDArray[np.uint64]
    marks: NDArray[np.uint32]

    def __getitem__(self, index: np.ndarray) -> "Digests":
        return Digests(self.pairs[index], self.marks[index])

    @staticmethod
    def concatenate(parts: list["Digests"]) -> "Digests":
        return Digests(np.concatenate([part.pairs for part in parts]), np.concatenate([part.marks for part in parts]))

    @property
    def timed(self) -> NDArray[np.bool_]:
        return self.marks % 2 == 1

    @property
    def events(self) -> NDArray[np.uint64]:
        """One digest of both."""
        return randomness.bits(self.pairs, self.marks)


def scan_digests(dataset: Dataset, split: Split | None) -> Iterator[tuple[Histories, Digests]]:
    """A split's users, or all, some at a time, with the digests of all their events."""
    catalog, seed = dataset.catalog, randomness.derive_seed("filter", str(dataset.manifest.settings["filter"]))
    chunks = (range(start, start + _IDS_AT_A_TIME) for start in range(0, catalog.size, _IDS_AT_A_TIME))
    # The last entry is where an unknown item points.
    of_items = np.concatenate([*(_of_ids(catalog.ids(chunk)) for chunk in chunks), np.zeros(1, np.uint64)])
    for stored in Reader(dataset, split).scan():
        events, items = stored.items, of_items[stored.items.values.clip(UNKNOWN_ITEM)]
        if (times := events.columns.get(TIMES)) is None:
            terms = randomness.bits(items, ranges(0 * events.lengths, events.lengths))
            sums = np.cumsum(terms)  # they wrap around, and the differences are still each user's own sums
            marks = randomness.bits(seed, sums - (sums - terms)[events.offsets[:-1]][events.owners])
        else:
            marks = randomness.bits(0, times)
        pairs = randomness.bits(_of_ids(stored.user_ids)[events.owners], items)
        yield stored, Digests(pairs, marks.astype(np.uint32) << np.uint32(1) | np.uint32(times is not None))


def training_digests(dataset: Dataset) -> Iterator[Digests]:
    for stored, digests in scan_digests(dataset, None):
        yield digests[ranges(stored.items.offsets[:-1], stored.train_events)]


def _of_ids(ids: pa.Array) -> NDArray[np.uint64]:
    """A digest of each id's text, so that 7 and "7" have the same."""
    texts = id_texts(ids).to_pylist()
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in texts), "<u8")
