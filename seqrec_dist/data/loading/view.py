"""A dataset as a model sees it: with the model's item numbers, which differ if it was trained on other data."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.catalog import UNKNOWN_ITEM, Catalog, find_ids
from seqrec_dist.data.dataset import Dataset


@dataclass(frozen=True)
class View:
    dataset: Dataset
    catalog: Catalog
    # The model's number for each of the dataset's items, if they are not the same.
    numbers: Ints | None = None

    @classmethod
    def own(cls, dataset: Dataset) -> Self:
        return cls(dataset, dataset.catalog)

    @classmethod
    def through(cls, catalog: Catalog, dataset: Dataset) -> Self:
        # The last entry is where UNKNOWN_ITEM points.
        return cls(dataset, catalog, np.append(find_ids(dataset.catalog.ids(), catalog.ids()), UNKNOWN_ITEM))

    def renumber(self, items: Ragged) -> Ragged:
        """The same lists in the model's item numbers. Items that it lacks become UNKNOWN_ITEM."""
        return items if self.numbers is None else replace(items, values=self.numbers[items.values])
