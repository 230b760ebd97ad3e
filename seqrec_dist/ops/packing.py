"""The packed batch: whole sequences side by side in rows, with next to no padding."""

from bisect import bisect_left, insort
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints, Ragged, offsets_of, ranges
from seqrec_dist.ops.device import Tensors
from seqrec_dist.ops.padding import Padding

# Attention over shorter rows is no cheaper on a CPU.
_SHORTEST_ROW = 16
_WORTH_A_BUCKET = 48

# fitted: short sequences get short rows, for the least work in tiles. uniform: rows of one length, for a GPU's few
# kernels and shapes. line: one row, in which no slot is spare but those that round the size up.
Shape = Literal["fitted", "uniform", "line"]


class Bucket(NamedTuple):
    """Rows of one length, which follow each other from slot `first` on."""

    first: int
    rows: int
    length: int

    @property
    def stop(self) -> int:
        return self.first + self.rows * self.length

    def of(self, values: Tensor) -> Tensor:
        """This bucket's share of a value per slot: [slots] -> [rows, length]."""
        return values[self.first : self.stop].view(-1, self.length)


@dataclass(frozen=True)
class Packing(Tensors):
    """A line of slots, cut into rows that hold sequences. Slots after the last bucket only round the size up.

    positions: [slots], the position index. A sequence's newest event has `max_len - 1`.
    starts: [slots], the column where the slot's sequence starts. A spare slot is its own sequence.
    columns: [slots] each, the events' columns that the model reads. Times are in seconds, and a spare slot has 0.
    padding: the same sequences with a row each, for an encoder that needs that.
    """

    buckets: tuple[Bucket, ...]
    positions: Tensor
    starts: Tensor
    columns: dict[str, Tensor] = field(default_factory=dict)
    padding: Padding | None = None


@dataclass(frozen=True)
class Layout:
    """A packing as the host sees it. slots: [events], each event's slot, in the order of the sequences."""

    packing: Packing
    slots: Ints

    def spread(self, values: NDArray[Any]) -> Tensor:
        """Puts each event's value into its slot, and zeros into spare ones: [events, ...] -> [slots, ...]."""
        spread = np.zeros((len(self.packing.positions), *values.shape[1:]), values.dtype)
        spread[self.slots] = values
        return torch.from_numpy(spread)


def pack(sequences: Ragged, max_len: int, shape: Shape = "fitted", padded: bool = False) -> Layout:
    """Lays out sequences that each have 1 to `max_len` events. No sequences give one spare slot.

    With `padded`, the packing also has its padding.
    """
    lengths, uniform = sequences.lengths, shape == "uniform"
    longest = min(max_len, round_up(int(lengths.max(initial=1)), significant_bits=1 if uniform else 3))
    if shape == "line":
        first_slots, buckets = offsets_of(lengths)[:-1], [Bucket(0, 1, max(int(lengths.sum()), 1))]
    else:
        first_slots, buckets = _best_fit(lengths, longest, longest if uniform else _SHORTEST_ROW)
    if uniform:
        buckets = [Bucket(0, round_up(buckets[0].rows, significant_bits=4), longest)]
    size = buckets[-1].stop if uniform else round_up(buckets[-1].stop, significant_bits=5)

    slots = ranges(first_slots, lengths)
    positions, starts = np.zeros((2, size), np.int64)
    positions[slots] = slots + np.repeat(max_len - lengths - first_slots, lengths)
    for first, rows, length in buckets:
        starts[first : first + rows * length].reshape(rows, length)[:] = np.arange(length)
    starts[slots] = np.repeat(starts[first_slots], lengths)
    padding = Padding.of(lengths, slots, size, max_len, one_group=uniform) if padded else None
    packing = Packing(tuple(buckets), torch.from_numpy(positions), torch.from_numpy(starts), padding=padding)
    layout = Layout(packing, slots)
    columns = {name: layout.spread(column) for name, column in sequences.columns.items()}
    return Layout(replace(packing, columns=columns), slots) if columns else layout


def round_up(size: int, significant_bits: int) -> int:
    """Rounds a size up to a few significant bits. Few distinct shapes let kernels and captured graphs be reused."""
    unit = 1 << max(size.bit_length() - significant_bits, 0)
    return -(-size // unit) * unit


def _best_fit(lengths: Ints, longest_row: int, shortest_row: int) -> tuple[Ints, list[Bucket]]:
    """Each sequence's first slot: longest first, each into the fullest row that still has room.

    A new bucket starts when sequences fit rows of half the length, or of three quarters if that saves many columns.
    """
    order = np.argsort(-lengths, kind="stable")
    gaps: list[tuple[int, int]] = []  # (free slots, first free slot) of each row, sorted
    buckets, placed = [], []
    first, rows, length = 0, 0, longest_row
    for size in lengths[order].tolist():
        fit = bisect_left(gaps, (size, 0))
        if fit < len(gaps):
            free, slot = gaps.pop(fit)
        else:
            if rows and max(size, shortest_row) <= max(length // 2, min(length - _WORTH_A_BUCKET, length * 3 // 4)):
                buckets.append(Bucket(first, rows, length))
                first, rows, length = first + rows * length, 0, max(size, shortest_row)
            free, slot = length, first + rows * length
            rows += 1
        placed.append(slot)
        if free > size:
            insort(gaps, (free - size, slot + size))
    first_slots = np.empty(len(lengths), np.int64)
    first_slots[order] = placed
    return first_slots, [*buckets, Bucket(first, max(rows, 1), length)]
