"""An item is its id's row plus its content."""

import torch
from torch import Tensor, nn

from seqrec_dist.ops.linear import linear

# Wider content is folded to this width, which is as good a random projection, for a fraction of the work.
_INPUTS = 256


class ItemTower(nn.Module):
    def __init__(self, table_width: int) -> None:
        super().__init__()
        # Not zero, since an item without a row would then have no direction.
        self.weight = nn.Parameter(0.02 * torch.randn(table_width, _INPUTS))
        self.bias = nn.Parameter(0.002 * torch.randn(table_width))

    def forward(self, rows: Tensor, content: Tensor) -> Tensor:
        """rows: [items, table_width]. content: [items, width + 1], ending in 1 where the row does not count."""
        folded = content[:, :-1].unflatten(1, (-1, _INPUTS)).sum(1)
        return torch.addcmul(linear(folded, self.weight, self.bias), rows, 1 - content[:, -1:])
