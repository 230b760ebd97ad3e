"""Making and writing the rows of a large table. Each docstring names the plain twin."""

import numpy as np
import torch
from torch import Tensor


def zero_table(rows: int, width: int, device: torch.device) -> Tensor:
    """`torch.zeros`. NumPy asks Linux for huge pages, which makes reading scattered rows much cheaper."""
    if device.type == "cpu":
        return torch.from_numpy(np.empty((rows, width), np.float32)).zero_()
    return torch.zeros(rows, width, device=device)


def put_rows(table: Tensor, index: Tensor, rows: Tensor) -> None:
    """`table[index] = rows`, for contiguous matrices. NumPy copies whole rows, where torch copies each element."""
    if table.is_cpu:
        row = np.dtype((np.void, table.shape[1] * table.element_size()))
        table.numpy().view(row).put(index.numpy(), rows.numpy().view(row))
    else:
        table.index_copy_(0, index, rows)
