"""Making, reading and writing the rows of a large table. Each docstring names the plain twin."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core.ragged import Ints
from seqrec_dist.ops.device import eager_on_cpu


@dataclass(frozen=True)
class Follower:
    """A table to whose rows `factor` times each change of another table's rows is added."""

    table: Tensor
    factor: float


def zero_table(rows: int, width: int, device: torch.device) -> Tensor:
    """`torch.zeros`. NumPy asks Linux for huge pages, which makes reading scattered rows much cheaper."""
    if device.type == "cpu":
        # The room for `appended` takes no memory until it is written.
        return torch.from_numpy(np.empty((rows + rows // 8, width), np.float32))[:rows].zero_()
    return torch.zeros(rows, width, device=device)


def appended(table: Tensor, rows: Tensor) -> Tensor:
    """`torch.cat([table, rows])`, without a copy of a `zero_table` that still has room."""
    shape = (len(table) + len(rows), table.shape[1])
    if table.untyped_storage().nbytes() >= math.prod(shape) * table.element_size():
        longer = table.as_strided(shape, table.stride())
    else:
        longer = zero_table(*shape, table.device)
        longer[: len(table)] = table
    longer[len(table) :] = rows
    return longer


@contextmanager
def changing_rows(tables: list[Tensor], index: Tensor | None, follower: Follower | None) -> Iterator[list[Tensor]]:
    """Gives these distinct rows of each table, or all, to change in place. `follower` follows the first table."""
    rows = tables if index is None else [table.index_select(0, index) for table in tables]
    before = rows[0].clone() if follower else None
    yield rows
    if follower and before is not None:
        change = torch.sub(rows[0], before, out=before).mul_(follower.factor)
        if index is None:
            follower.table.add_(change)
        else:
            follower.table.index_add_(0, index, change)
    if index is not None:
        for table, changed in zip(tables, rows, strict=True):
            put_rows(table, index, changed)


def put_rows(table: Tensor, index: Tensor, rows: Tensor) -> None:
    """`table[index] = rows`, for contiguous matrices. NumPy copies whole rows, where torch copies each element."""
    if table.is_cpu:
        row = np.dtype((np.void, table.shape[1] * table.element_size()))
        table.numpy().view(row).put(index.numpy(), rows.numpy().view(row))
    else:
        table.index_copy_(0, index, rows)


def sum_rows(count: int, into: Ints, taken: Ints, factors: NDArray[np.float32], source: Tensor) -> Tensor:
    """`zeros(count, width).index_add(0, into, source[taken] * factors[:, None])`, on a CPU."""
    from seqrec_dist.ops.kernels import rows

    sums = source.new_empty(count, source.shape[1])
    rows.sum_rows(sums.numpy(), into, taken, factors, source.detach().contiguous().numpy())
    return sums


def added_up(count: int, into: Tensor, rows: Tensor) -> Tensor:
    """`zeros(count, width).index_add(0, into, rows)`"""
    if eager_on_cpu(rows):
        return sum_rows(count, into.numpy(), np.arange(len(into)), np.ones(len(into), np.float32), rows)
    return rows.new_zeros(count, rows.shape[1]).index_add_(0, into, rows)


class _TakeRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.count, ctx.index = len(table), index
        return table.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return added_up(ctx.count, ctx.index, gradient), None


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """`table.index_select(0, index)`, of fp32. On a CPU its gradient is one pass, and not a call for each row."""
    return (
        _TakeRows.apply(table, index) if eager_on_cpu(table) and table.requires_grad else table.index_select(0, index)
    )
