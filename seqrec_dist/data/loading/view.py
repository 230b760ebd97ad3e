"""A dataset as a model sees it: with the model's item numbers, which differ if it was trained on other data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.catalog import UNKNOWN_ITEM, Catalog, find_ids
from seqrec_dist.data.dataset import Dataset, KnownTargets


@dataclass(frozen=True)
class View:
    dataset: Dataset
    catalog: Catalog
    # The held-out targets that the model has trained on, which no metric counts.
    known: KnownTargets
    # The model's number for each of the dataset's items, if they are not the same.
    numbers: Ints | None = None

    @classmethod
    def own(cls, dataset: Dataset, known: KnownTargets | None = None) -> Self:
        return cls(dataset, dataset.catalog, known or {})

    @classmethod
    def through(cls, catalog: Catalog, dataset: Dataset, known: KnownTargets, ids: pa.Array | None = None) -> Self:
        """`ids` are the catalog's, if further ones follow those."""
        ids = catalog.ids() if ids is None else ids
        # The last entry is where UNKNOWN_ITEM points.
        return cls(dataset, catalog, known, np.append(find_ids(dataset.catalog.ids(), ids), UNKNOWN_ITEM))

    def renumber(self, items: Ragged) -> Ragged:
        """The same lists in the model's item numbers. Items that it lacks become UNKNOWN_ITEM."""
        values = items.values.clip(UNKNOWN_ITEM)
        return replace(items, values=values if self.numbers is None else self.numbers[values])
