"""Which queries meet which keys in packed rows: tiles that leave out the blocks which the causal mask hides."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.device import eager_on_cpu
from seqrec_dist.ops.packing import Bucket, Packing

# On a CPU a tile has at most this many queries in a row, and about this many scores, which fit its cache.
_TILE_QUERIES, _TILE_SCORES = 64, 2**18
_MOST_LOOKED_UP = 256
# SiLU is 0 here in every precision, while at -inf it is NaN.
_FINITE_MASK = -1e4


@dataclass(frozen=True)
class Tile:
    """Some queries of a bucket's rows, against the first `keys` columns.

    columns: those of the queries, either the same for all rows or [rows, queries].
    mask: [rows, 1, queries, keys], 0 where a query may see a key and -inf elsewhere.
    relations: like the mask, a model's own number for how two events relate.
    """

    bucket: Bucket
    columns: slice | Tensor
    keys: int
    mask: Tensor
    relations: Tensor | None = None

    def differences(self, values: Tensor) -> Tensor:
        """Each query's value minus each key's: [slots] -> [rows, 1, queries, keys]."""
        rows = self.bucket.of(values)
        return _at(rows, self.columns)[:, None, :, None] - rows[:, None, None, : self.keys]


# From a tile's queries, keys and values, each [rows, heads, columns, head_width], to its outputs.
Mix = Callable[[Tensor, Tensor, Tensor, Tile], Tensor]


@dataclass(frozen=True)
class Tiling:
    """The tiles of a packing. If only some `slots` are queries, `picks` finds them among the tiles' outputs."""

    tiles: list[Tile]
    heads: int
    slots: Tensor | None = None
    picks: Tensor | None = None

    @classmethod
    def of(cls, packing: Packing, heads: int) -> Self:
        """The tiling in which every slot is a query."""
        if not eager_on_cpu(packing.starts):
            return cls(
                [_tile(packing, bucket, slice(0, bucket.length), bucket.length) for bucket in packing.buckets], heads
            )
        tiles = []
        for first, rows, length in packing.buckets:
            cuts = -(-length // _TILE_QUERIES)
            some = max(_TILE_SCORES * cuts // (heads * length * length), 1)
            for row in range(0, rows, some):
                bucket = Bucket(first + row * length, min(some, rows - row), length)
                bounds = pairwise(length * cut // cuts for cut in range(cuts + 1))
                tiles += [_tile(packing, bucket, slice(start, stop), stop) for start, stop in bounds]
        return cls(tiles, heads)

    @classmethod
    def at(cls, packing: Packing, heads: int, slots: Ints) -> Self:
        """The tiling in which only these distinct slots are queries."""
        tiles, picks, done = [], np.empty(len(slots), np.int64), 0
        order, device = np.argsort(slots), packing.starts.device
        for bucket in packing.buckets:
            here = order[slice(*np.searchsorted(slots[order], [bucket.first, bucket.stop]))]
            row, column = np.divmod(slots[here] - bucket.first, bucket.length)
            place = np.arange(len(row)) - np.searchsorted(row, row)
            columns = np.zeros((bucket.rows, place.max(initial=0) + 1), np.int64)
            columns[row, place] = column
            picks[here], done = done + row * columns.shape[1] + place, done + columns.size
            tiles.append(_tile(packing, bucket, torch.from_numpy(columns).to(device), bucket.length))
        return cls(tiles, heads, torch.from_numpy(slots).to(device), torch.from_numpy(picks).to(device))

    def with_relations(self, relate: Callable[[Tile], Tensor]) -> Self:
        """With `relate(tile)` as each tile's relations, and masks that are finite, for attention without a softmax."""
        tiles = [replace(tile, mask=tile.mask.clamp(min=_FINITE_MASK), relations=relate(tile)) for tile in self.tiles]
        return replace(self, tiles=tiles)

    def select(self, x: Tensor) -> Tensor:
        """The rows of the slots that are queries: [slots, dim] -> [queries, dim]."""
        return x if self.slots is None else x.index_select(0, self.slots)

    def attend(self, qkv: Tensor, mix: Mix) -> Tensor:
        """Applies `mix` to each tile's queries, keys and values: [slots, 3 * dim] -> [queries, dim]."""
        groups = [self.tiles] if len(self.tiles) == 1 else [list(g) for _, g in groupby(self.tiles, lambda t: t.bucket)]
        sizes = [tiles[0].bucket.rows * tiles[0].bucket.length for tiles in groups]
        spare = qkv.shape[0] - sum(sizes)
        outputs = []
        pieces = qkv.split([*sizes, spare]) if len(groups) > 1 or spare else [qkv]
        for tiles, piece in zip(groups, pieces, strict=False):
            q, k, v = piece.view(-1, tiles[0].bucket.length, 3, self.heads, qkv.shape[1] // 3 // self.heads).unbind(2)
            k, v = k.transpose(1, 2), v.transpose(1, 2)
            mixed = []
            for tile in tiles:
                queries = _at(q, tile.columns).transpose(1, 2)
                mixed.append(mix(queries, k[:, :, : tile.keys], v[:, :, : tile.keys], tile).transpose(1, 2))
            outputs.append(torch.cat(mixed, dim=1).flatten(2).flatten(0, 1))
        if self.picks is not None:
            return torch.cat(outputs).index_select(0, self.picks)
        return torch.cat([*outputs, outputs[0].new_zeros(spare, outputs[0].shape[1])]) if spare else torch.cat(outputs)


@dataclass(frozen=True)
class RecordingTiling(Tiling):
    """A tiling of one row that keeps the attention weights: each block adds its [heads, query, key] to `weights`."""

    weights: list[Tensor] = field(default_factory=list)

    def attend(self, qkv: Tensor, mix: Mix) -> Tensor:
        length = self.tiles[0].bucket.length
        identity = torch.eye(length).expand(1, self.heads, -1, -1)
        weights = super().attend(qkv, lambda q, k, _, tile: mix(q, k, identity[:, :, : tile.keys], tile))
        self.weights.append(weights[:length].unflatten(1, (self.heads, length)).transpose(0, 1))
        return super().attend(qkv, mix)


def _at(rows: Tensor, columns: slice | Tensor) -> Tensor:
    """The entries in the queries' columns: [rows, length, ...] -> [rows, queries, ...]."""
    if isinstance(columns, slice):
        return rows[:, columns]
    return rows[torch.arange(len(rows), device=rows.device).unsqueeze(1), columns]


def _tile(packing: Packing, bucket: Bucket, columns: slice | Tensor, keys: int) -> Tile:
    starts = _at(bucket.of(packing.starts), columns)
    if eager_on_cpu(starts) and keys <= _MOST_LOOKED_UP:  # looking rows up is several times as fast as comparing
        before, after = _hidden(keys)
        mask = F.embedding(starts, before).add_(after[columns])
    else:
        key = torch.arange(keys, device=starts.device)
        mask = torch.where((key >= starts.unsqueeze(2)) & (key <= key[columns].unsqueeze(-1)), 0.0, -math.inf)
    return Tile(bucket, columns, keys, mask.unsqueeze(1))


@lru_cache(64)
def _hidden(keys: int) -> tuple[Tensor, Tensor]:
    """Row `i` of the first hides the keys before column `i`, and of the second those after it."""
    hidden = torch.full((keys, keys), -math.inf)
    return hidden.tril(-1), hidden.triu(1)
