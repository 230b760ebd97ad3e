"""What an event's type, features and time add to its item's embedding. All of it starts at zero."""

import math

import torch
from torch import Tensor, nn

from seqrec_dist.core.event_columns import TIMES, Codings
from seqrec_dist.ops.packing import Packing
from seqrec_dist.ops.rows import take_rows

# A gap of s seconds since the event before has the row 1 + ⌊log₄(1 + s)⌋. The last one starts at 8 years.
_GAP_ROWS, _GAP_BASE = 16, 4


class EventEmbedding(nn.Module):
    """A learned row for each category, and for a number a line through a learned point at each of its quantiles.

    What is missing or unknown has the first row. `tables` are in the order of the `codings`.
    """

    def __init__(self, codings: Codings, time_gaps: bool, width: int) -> None:
        super().__init__()
        self.codings = codings
        self.gaps = nn.Parameter(torch.zeros(_GAP_ROWS, width)) if time_gaps else None
        sizes = [1 + len(coding.values or coding.quantiles or []) for coding in codings.values()]
        self.tables = nn.ParameterList(torch.zeros(size, width) for size in sizes)
        for index, coding in enumerate(codings.values()):
            if coding.quantiles is not None:
                self.register_buffer(f"quantiles{index}", torch.tensor(coding.quantiles), persistent=False)

    def forward(self, packing: Packing) -> Tensor:
        """[slots, width]"""
        terms = []
        for index, (name, coding) in enumerate(self.codings.items()):
            values, table = packing.columns[name], self.tables[index]
            if coding.quantiles is None:
                terms.append(take_rows(table, values.long()))
            else:
                terms.append(_ramps(values, self.get_buffer(f"quantiles{index}")) @ table)
        if self.gaps is not None:
            terms.append(take_rows(self.gaps, _gap_rows(packing)))
        return sum(terms[1:], terms[0])


def _ramps(numbers: Tensor, quantiles: Tensor) -> Tensor:
    """Whether each number is missing or present, and how far it has come from each quantile to the next."""
    missing = numbers.isnan().unsqueeze(1)
    along = ((numbers.unsqueeze(1) - quantiles[:-1]) / (quantiles[1:] - quantiles[:-1])).clamp(0, 1)
    return torch.cat([missing.float(), 1 - missing.float(), along.masked_fill(missing, 0)], dim=1)


def _gap_rows(packing: Packing) -> Tensor:
    """The row for the time since the event before. It is 0 for a sequence's first event, and where times are 0."""
    positions = packing.positions
    times = packing.columns.get(TIMES, 0 * positions)
    before = times.roll(1, 0)
    follows = (positions == positions.roll(1, 0) + 1) & (before != 0)
    # The half keeps a power of the base away from the edge of its row, where rounding would decide.
    rows = 1 + (((times - before).clamp(min=0).float() + 1.5).log() / math.log(_GAP_BASE)).long()
    return rows.clamp(max=_GAP_ROWS - 1) * follows
