"""A first pass over many inner products, in bytes where the CPU multiplies those several times as fast as fp32.

The plain twin is `queries @ keys.T`. What a first pass picks out is scored again exactly.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.ops.linear import inner

# Slices of queries and keys start at multiples of this.
ALIGNMENT = 64
# Two vectors of this length have a product that fits int16. With entries up to these, so has each pair of entries.
_LENGTH, _QUERY_PEAK, _KEY_PEAK = 181, 63, 127
_KEY_OFFSET = 128
# In wider vectors, rounding takes too much of that length.
_WIDEST = 4096
_SAMPLED_ROWS = 256
_TINY = 1e-15


class RoughProducts(Protocol):
    """Each query's `rough` products times its entry in `units` approximate its inner products with the keys."""

    units: NDArray[np.float32]

    def rough(self, queries: slice, keys: slice = slice(None)) -> NDArray[Any]:
        """[queries, keys], in int16 or fp32. Further rows and columns may follow, and mean nothing."""

    def margins(self) -> NDArray[np.float32]:
        """How far each query's `rough` products can be from the exact ones over `units`, beyond fp32's rounding."""


def rough_products(queries: Tensor, keys: Tensor, coarse: bool) -> RoughProducts:
    """For contiguous fp32 matrices on a CPU. Without `coarse` the products are in fp32."""
    from seqrec_dist.ops.kernels.byte_products import AVAILABLE

    if coarse and AVAILABLE and keys.shape[1] <= _WIDEST:
        products = _InBytes(queries.numpy(), keys.numpy())
        if np.isfinite(products.units).all():
            return products
    return _InFloats(queries, keys)


class _InFloats:
    def __init__(self, queries: Tensor, keys: Tensor) -> None:
        self._queries, self._keys = queries, keys
        self.units = np.ones(len(queries), np.float32)

    def rough(self, queries: slice, keys: slice = slice(None)) -> NDArray[Any]:
        return inner(self._queries[queries], self._keys[keys]).numpy()

    def margins(self) -> NDArray[np.float32]:
        return self.units * 0


class _InBytes:
    @np.errstate(all="ignore")  # what is not finite shows in the units
    def __init__(self, queries: NDArray[np.float32], keys: NDArray[np.float32]) -> None:
        from seqrec_dist.ops.kernels.byte_products import PANEL, QUERIES

        # A column that is large in the keys and small in the queries, as a bias is, is evened out between them.
        balance = np.sqrt(_column_sizes(keys) / _column_sizes(queries))
        query_units, key_units = _units(queries, balance, _QUERY_PEAK), _units(keys, 1 / balance, _KEY_PEAK)
        key_units[:] = key_units.max()
        self.units, self._width = query_units * key_units[0], keys.shape[1]

        rounded = _rounded(queries, balance, query_units, 0, QUERIES)
        sums = rounded.view(np.int8).sum(1, dtype=np.int16, keepdims=True)
        pairs = np.concatenate([rounded.view(np.int16), sums * -_KEY_OFFSET], 1).view(np.uint16)
        self._queries = np.multiply(pairs, np.uint32(0x10001), order="C").view(np.float32)
        panels = _rounded(keys, 1 / balance, key_units, _KEY_OFFSET, PANEL).view(np.int16)
        self._panels = panels.reshape(-1, PANEL, panels.shape[1]).transpose(0, 2, 1).copy().view(np.float32)

    def rough(self, queries: slice, keys: slice = slice(None)) -> NDArray[Any]:
        from seqrec_dist.ops.kernels.byte_products import PANEL, QUERIES, multiply_bytes

        some = self._queries.reshape(-1, QUERIES, self._queries.shape[1])[_in_groups(queries, QUERIES)]
        some, panels = some.reshape(-1, some.shape[2]), self._panels[_in_groups(keys, PANEL)]
        products = np.empty((len(some), len(panels) * PANEL), np.int16)
        multiply_bytes(some, panels, products.view(np.float32))
        return products

    def margins(self) -> NDArray[np.float32]:
        """Rounding moves a vector by at most `√width / 2`, and the other one is no longer than `_LENGTH`."""
        return np.full_like(self.units, _LENGTH * self._width**0.5 + 1)


def _in_groups(rows: slice, size: int) -> slice:
    """The groups of `size` rows that hold these, of which the first starts one."""
    assert not (rows.start or 0) % size
    return slice((rows.start or 0) // size, rows.stop and -(-rows.stop // size))


def _column_sizes(matrix: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.abs(matrix[:: max(len(matrix) // _SAMPLED_ROWS, 1)]).max(0, keepdims=True, initial=_TINY)


def _units(matrix: NDArray[np.float32], scales: NDArray[np.float32], peak: int) -> NDArray[np.float32]:
    """What each row of `matrix * scales` is divided by, so that its length and entries keep their limits if rounded."""
    from seqrec_dist.ops.kernels.byte_products import measure

    lengths, peaks = np.empty((2, len(matrix)), np.float32)
    measure(matrix, scales, lengths, peaks)
    return np.maximum(lengths / (_LENGTH - matrix.shape[1] ** 0.5 / 2), peaks / peak).clip(min=_TINY)


def _rounded(
    matrix: NDArray[np.float32], scales: NDArray[np.float32], units: NDArray[np.float32], offset: int, rows: int
) -> NDArray[np.uint8]:
    """`matrix * scales / units + offset` in bytes, filled up to an even width and a multiple of `rows`."""
    from seqrec_dist.ops.kernels.byte_products import round_to_bytes

    rounded = np.full((-(-len(matrix) // rows) * rows, matrix.shape[1] + matrix.shape[1] % 2), offset, np.uint8)
    round_to_bytes(matrix, scales, np.reciprocal(units), offset, rounded)
    return rounded
