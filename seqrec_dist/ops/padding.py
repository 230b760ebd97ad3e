"""From packed slots to a row for each history and back, for encoders that know nothing of packing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.core.ragged import Ints, offsets_of, ranges
from seqrec_dist.ops.device import Tensors

# Shorter histories become a group of their own if that saves this many cells, which repays one more call.
_WORTH_A_GROUP = 256


@dataclass(frozen=True)
class Padding(Tensors):
    """Groups of histories, each a matrix of cells with a history per row, from column 0 on.

    shapes: each group's histories and length. The cells of all groups are numbered in one line.
    slots: [cells], the slot that each cell shows. mask: [cells], whether that is an event.
    cells: [slots], each slot's cell.
    """

    shapes: tuple[tuple[int, int], ...]
    slots: Tensor
    mask: Tensor
    cells: Tensor

    @classmethod
    def of(cls, lengths: Ints, slots: Ints, num_slots: int, max_len: int, one_group: bool) -> Self:
        """The padding of sequences of these `lengths`, whose events lie in `slots`. None give a made-up history."""
        shortest = min(2, max_len)  # a norm over the batch needs two values
        if not len(lengths):
            nowhere = torch.zeros(shortest, dtype=torch.int64)
            return cls(((1, shortest),), nowhere, nowhere == 0, torch.zeros(num_slots, dtype=torch.int64))
        order = np.argsort(-lengths, kind="stable")
        widths = np.maximum(lengths[order], shortest)
        shapes = ((len(widths), int(widths[0])),) if one_group else _groups(widths)
        counts, group_widths = zip(*shapes, strict=True)
        row_starts = offsets_of(np.repeat(group_widths, counts))
        event_cells = ranges(row_starts[np.argsort(order)], lengths)

        shown, mask, cells = np.zeros(row_starts[-1], int), np.zeros(row_starts[-1], bool), np.zeros(num_slots, int)
        shown[event_cells], mask[event_cells], cells[slots] = slots, True, event_cells
        return cls(shapes, *map(torch.from_numpy, (shown, mask, cells)))

    @classmethod
    def of_left_padded(cls, gaps: Tensor, length: int) -> Self:
        """The padding for a history in each row of slots, after `gaps` [histories, 1] spare ones. It traces."""
        columns, firsts = torch.arange(length), torch.arange(gaps.shape[0]).unsqueeze(1) * length
        slots, cells = firsts + (columns + gaps).clamp(max=length - 1), firsts + (columns - gaps).clamp(min=0)
        return cls(((gaps.shape[0], length),), slots.flatten(), (columns + gaps < length).flatten(), cells.flatten())

    def apply(self, network: Callable[[Tensor, Tensor], Tensor], x: Tensor) -> Tensor:
        """Calls `network(histories, mask)` on each group, with zeros where there is no event: [slots, dim] -> same."""
        padded = x.index_select(0, self.slots) * self.mask.unsqueeze(1)
        sizes = [histories * length for histories, length in self.shapes]
        groups = zip(self.shapes, padded.split(sizes), self.mask.split(sizes), strict=True)
        outputs = [network(cells.unflatten(0, shape), mask.view(shape)).flatten(0, 1) for shape, cells, mask in groups]
        return torch.cat(outputs).index_select(0, self.cells)


def _groups(widths: Ints) -> tuple[tuple[int, int], ...]:
    """Cuts falling `widths` where that saves the most cells, and both sides again, while it is worth it."""
    saved = (widths[0] - widths) * np.arange(len(widths), 0, -1)
    best = int(saved.argmax())
    if saved[best] < max(_WORTH_A_GROUP, widths[0] * len(widths) // 8):
        return ((len(widths), int(widths[0])),)
    return _groups(widths[:best]) + _groups(widths[best:])
