"""Lists of unequal length as flat values with offsets, so that NumPy handles all of them at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]


def offsets_of(lengths: Ints | NDArray[np.bool_]) -> Ints:
    """Where each list starts, and after them the total: [lists] -> [lists + 1]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, concatenated."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def distinct_places(*arrays: Ints) -> tuple[Ints, list[Ints]]:
    """The sorted, distinct values of all arrays, and each array as indices into them. Values lie in [0, 2**31)."""
    values = np.concatenate([array.ravel() for array in arrays], dtype=np.int64)
    # Sorting values together with their places is several times as fast as the argsort in np.unique.
    pairs = np.sort(values << 32 | np.arange(len(values)))
    first = np.ones(len(values), bool)
    np.not_equal((ordered := pairs >> 32)[1:], ordered[:-1], out=first[1:])
    values[pairs & 0xFFFFFFFF] = np.cumsum(first) - 1
    bounds = pairwise(accumulate((array.size for array in arrays), initial=0))
    return ordered[first], [values[a:b].reshape(array.shape) for (a, b), array in zip(bounds, arrays, strict=True)]


@dataclass(frozen=True)
class Ragged:
    """List `i` is `values[offsets[i]:offsets[i + 1]]`. Each of the `columns` has an entry for each value."""

    values: Ints
    offsets: Ints
    columns: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The lists of all `parts`, which have the same columns, one after the other."""
        lengths = np.concatenate([part.lengths for part in parts])
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(np.concatenate([part.values for part in parts]), offsets_of(lengths), columns)

    @classmethod
    def of_rows(cls, matrix: Ints) -> Self:
        """A list for each row."""
        return cls(matrix.ravel(), np.arange(len(matrix) + 1) * matrix.shape[1])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @cached_property
    def owners(self) -> Ints:
        """The list that each value belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def places(self) -> Ints:
        """Each value's place in its list."""
        return np.arange(len(self.values)) - self.offsets[self.owners]

    def count(self, flags: NDArray[np.bool_]) -> Ints:
        """How many of each list's values have their flag set."""
        return np.diff(offsets_of(flags)[self.offsets])

    def lists(self, start: int, stop: int) -> Self:
        """Lists `start` to `stop`, without a copy of their values."""
        offsets = self.offsets[start : stop + 1]
        return self._picked(slice(offsets[0], offsets[-1]), offsets - offsets[0])

    def take(self, lists: Ints) -> Self:
        return self.spans(self.offsets[lists], self.lengths[lists])

    def cut(self, starts: Ints | int, stops: Ints) -> Self:
        """Each list's values from its entry in `starts` to its entry in `stops`."""
        return self.spans(self.offsets[:-1] + starts, stops - starts)

    def last(self, count: int) -> Self:
        """Each list's last `count` values, or all if it has fewer."""
        return self.cut(np.maximum(self.lengths - count, 0), self.lengths)

    def spans(self, starts: Ints, lengths: Ints) -> Self:
        """A list for each of these ranges of the flat values."""
        return self._picked(ranges(starts, lengths), offsets_of(lengths))

    def where(self, kept: NDArray[np.bool_]) -> Self:
        return self._picked(kept, offsets_of(kept)[self.offsets])

    def _picked(self, index: Any, offsets: Ints) -> Self:
        return type(self)(self.values[index], offsets, {name: column[index] for name, column in self.columns.items()})

    def or_else(self, value: int) -> Self:
        """The same lists, with `value` in each one that is empty, and 0 in its columns."""
        empty = self.offsets[:-1][self.lengths == 0]
        columns = {name: np.insert(column, empty, 0) for name, column in self.columns.items()}
        return type(self)(np.insert(self.values, empty, value), offsets_of(np.maximum(self.lengths, 1)), columns)

    def distinct(self) -> Self:
        """Each list sorted and without repeats. Values must lie in [0, 2**32)."""
        return self._of_pairs(self.owners << 32 | self.values)

    def joined(self, other: Self) -> Self:
        """Each list with the `other`'s of the same number, as `distinct` gives them."""
        return self._of_pairs(np.append(self.owners << 32 | self.values, other.owners << 32 | other.values))

    def holds(self, lists: Ints, values: Ints) -> NDArray[np.bool_]:
        """Whether each of the `distinct` lists has the value. Both broadcast."""
        pairs, wanted = np.append(self.owners << 32 | self.values, -1), lists << 32 | values
        return pairs[np.searchsorted(pairs[:-1], wanted)] == wanted

    def _of_pairs(self, pairs: Ints) -> Self:
        pairs = np.sort(pairs)
        first = np.ones(len(pairs), bool)
        first[1:] = pairs[1:] != pairs[:-1]
        pairs = pairs[first]
        return type(self)(pairs & 0xFFFFFFFF, np.searchsorted(pairs, np.arange(len(self) + 1) << 32))

    @cached_property
    def _absent_before(self) -> Ints:
        return self.owners << 32 | self.values - self.places

    def nth_absent(self, lists: Ints, n: Ints) -> Ints:
        """The `n`-th natural number (from 0) that is not in each of the `distinct` lists. Both broadcast."""
        return n + np.searchsorted(self._absent_before, lists << 32 | n, side="right") - self.offsets[lists]
