"""The causal Transformer of Kang and McAuley (2018), over packed rows."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from seqrec_dist.models.encoder import Encoder, TowerNorm
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.attention import softmax_attention
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.kernels import linear
from seqrec_dist.ops.tiling import Tiling

Activation = Callable[[Tensor], Tensor]


class TowerLinear(nn.Module):
    """Glorot-initialised linear maps, `parts` for each tower: [n, towers * inputs] -> [n, parts * towers * outputs].

    They run as one product with a block-diagonal matrix, which at these sizes is faster than one for each tower.
    """

    own: Tensor

    def __init__(self, inputs: int, outputs: int, towers: int, parts: int = 1) -> None:
        super().__init__()
        bound, self.towers = math.sqrt(6 / (inputs + outputs)), towers
        self.weight = nn.Parameter(torch.empty(parts * towers * outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(parts * towers * outputs))
        own = torch.eye(towers).repeat_interleave(outputs, 0).repeat(parts, 1)
        self.register_buffer("own", own.unsqueeze(2), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight if self.towers == 1 else (self.own * self.weight.unsqueeze(1)).flatten(1)
        return linear(x, weight, self.bias)


class Block(nn.Module):
    """`x += Attention(LN(x))`, then `x += FFN(LN(x))`. In the papers, attention has no output projection."""

    def __init__(
        self, settings: ModelSettings, dropout: Dropout, towers: int, activation: Activation, on_qkv: bool
    ) -> None:
        super().__init__()
        dim, hidden = settings.dim, settings.feed_forward * settings.dim
        self.dropout, self.activation, self.on_qkv = dropout, activation, on_qkv
        self.gated, self.residual = settings.gated, settings.residual
        self.attention_norm = TowerNorm(dim, towers)
        self.qkv = TowerLinear(dim, dim, towers, parts=3)
        self.projection = TowerLinear(dim, dim, towers) if settings.projection else None
        self.feed_forward_norm = TowerNorm(dim, towers)
        self.hidden = TowerLinear(dim, hidden, towers, parts=2 if settings.gated else 1)
        self.output = TowerLinear(hidden, dim, towers)

    def forward(self, x: Tensor, tiling: Tiling) -> Tensor:
        qkv = self.qkv(self.attention_norm(x))
        qkv = self.activation(qkv) if self.on_qkv else qkv
        attended = softmax_attention(qkv, tiling, self.dropout)
        if self.projection:
            attended = self.dropout(self.projection(attended))
        x = tiling.select(x) + attended if self.residual else attended.float()

        hidden = self.hidden(self.feed_forward_norm(x))
        if self.gated:
            gate, hidden = hidden.chunk(2, dim=1)
            hidden = nn.functional.silu(gate) * hidden
        else:
            hidden = self.activation(hidden)
        output = self.dropout(self.output(self.dropout(hidden)))
        return x + output if self.residual else output.float()


def transformer(
    settings: ModelSettings, dropout: Dropout, activation: Activation, towers: int = 1, on_qkv: bool = False
) -> Encoder:
    """With `on_qkv`, queries, keys and values also pass through the activation."""
    blocks = [Block(settings, dropout, towers, activation, on_qkv) for _ in range(settings.layers)]
    return Encoder(settings, dropout, blocks, TowerNorm(settings.dim, towers), towers)
