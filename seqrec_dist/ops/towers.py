"""Layers for several networks of one shape, the towers, that run side by side as one wider network.

The plain twin is an `nn.Linear` or `nn.LayerNorm` for each tower, which with one tower is all that these are.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.layers import dense


class TowerLinear(nn.Module):
    """Glorot-initialised linear maps, `maps` for each tower: [n, towers * inputs] -> [n, maps * towers * outputs].

    They run as one product with a block-diagonal matrix, which at these sizes is faster than one for each tower.
    """

    in_tower: Tensor

    def __init__(self, inputs: int, outputs: int, towers: int, maps: int = 1) -> None:
        super().__init__()
        self.towers = towers
        bound = math.sqrt(6 / (inputs + outputs))
        self.weight = nn.Parameter(torch.empty(maps * towers * outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(maps * towers * outputs))
        in_tower = torch.eye(towers).repeat_interleave(outputs, 0).repeat(maps, 1)
        self.register_buffer("in_tower", in_tower.unsqueeze(2), persistent=False)

    def forward(
        self, x: Tensor, relu: bool = False, dropout: Dropout | None = None, add: Tensor | None = None
    ) -> Tensor:
        """`add + dropout(relu(the maps of x))`, with those parts that are asked for."""
        weight = self.weight if self.towers == 1 else (self.in_tower * self.weight.unsqueeze(1)).flatten(1)
        return dense(x, weight, self.bias, relu, dropout, add)


class TowerNorm(nn.LayerNorm):
    """A layer norm for each tower: [n, towers * dim] -> the same."""

    def __init__(self, dim: int, towers: int) -> None:
        super().__init__(towers * dim, eps=1e-8)
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[1] == self.dim:
            return super().forward(input)
        normal = F.layer_norm(input.view(-1, self.dim), (self.dim,), eps=self.eps).view_as(input)
        return normal * self.weight + self.bias
