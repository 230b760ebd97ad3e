"""The packed batch: whole sequences side by side in rows, with next to no padding."""

from bisect import bisect_left, insort
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.jagged import Ints, ranges


@dataclass(frozen=True)
class Tensors:
    """A group of tensors that moves to a device as one."""

    def to(self, device: torch.device) -> Self:
        if device.type == "cpu":
            return self
        return replace(self, **{f.name: _moved(getattr(self, f.name), device) for f in fields(self)})


def _moved(value: Any, device: torch.device) -> Any:
    return value.pin_memory().to(device, non_blocking=True) if isinstance(value, Tensor) else value.to(device)


@dataclass(frozen=True)
class Packing(Tensors):
    """Where the events of some sequences lie in a grid of rows.

    slots: [events], each event's index in the flattened grid, in the order of the sequences.
    positions: [rows, length], the position index. A sequence's newest event has `max_len - 1`.
    starts: [rows, length], the column where the slot's sequence starts. A spare slot is its own sequence.
    """

    slots: Tensor
    positions: Tensor
    starts: Tensor

    def visible(self) -> Tensor:
        """The block-diagonal causal mask, [rows, query, key]."""
        column = torch.arange(self.starts.shape[1], device=self.starts.device)
        return (column >= self.starts.unsqueeze(-1)) & (column <= column.unsqueeze(-1))


@dataclass(frozen=True)
class MicroBatch(Tensors):
    """What one forward pass needs. Items are indices into the rows that the step fetched.

    inputs, positives: [targets]. negatives: [targets, negatives], or [negatives] when all targets share them.
    """

    packing: Packing
    inputs: Tensor
    positives: Tensor
    negatives: Tensor


@dataclass(frozen=True)
class Batch:
    """One worker's share of a step: the sorted, distinct items it touches, and its forward passes."""

    items: Tensor
    parts: tuple[MicroBatch, ...]

    @property
    def targets(self) -> int:
        return sum(len(part.positives) for part in self.parts)


def pack(lengths: Ints, max_len: int) -> Packing:
    """Lays out sequences of these lengths, each from 1 to `max_len`. No sequences give one spare slot."""
    length = min(max_len, _round_up(int(lengths.max(initial=1)), significant_bits=2))
    first_slots = _best_fit(lengths, length)
    rows = _round_up(int(first_slots.max(initial=0)) // length + 1, significant_bits=5)

    slots = ranges(first_slots, lengths)
    positions = np.zeros(rows * length, np.int64)
    positions[slots] = ranges(max_len - lengths, lengths)
    starts = np.arange(rows * length)
    starts[slots] = np.repeat(first_slots, lengths)
    return Packing(
        slots=torch.from_numpy(slots),
        positions=torch.from_numpy(positions.reshape(rows, length)),
        starts=torch.from_numpy(starts.reshape(rows, length) % length),
    )


def _round_up(size: int, significant_bits: int) -> int:
    """Few distinct shapes let kernels and captured graphs be reused."""
    unit = 1 << max(size.bit_length() - significant_bits, 0)
    return -(-size // unit) * unit


def _best_fit(lengths: Ints, length: int) -> Ints:
    """Each sequence's first slot: longest first, each into the fullest row that still has room."""
    order = np.argsort(-lengths, kind="stable")
    gaps: list[tuple[int, int]] = []  # (free slots, first free slot) of each row, sorted
    rows, placed = 0, []
    for size in lengths[order].tolist():
        fit = bisect_left(gaps, (size, 0))
        if fit < len(gaps):
            free, slot = gaps.pop(fit)
        else:
            free, slot = length, rows * length
            rows += 1
        placed.append(slot)
        if free > size:
            insort(gaps, (free - size, slot + size))
    first_slots = np.empty(len(lengths), np.int64)
    first_slots[order] = placed
    return first_slots
