"""The causal Transformer of Kang and McAuley (2018), over packed rows."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.batch import Packing
from seqrec_dist.models.dropout import Dropout
from seqrec_dist.models.settings import ModelSettings

Activation = Callable[[Tensor], Tensor]


def attention_bias(packing: Packing) -> Tensor:
    """0 where a query may see a key and -inf elsewhere: [rows, 1, length, length]."""
    return torch.where(packing.visible(), 0.0, -math.inf).unsqueeze(1)


def _attention_weights(q: Tensor, k: Tensor, bias: Tensor) -> Tensor:
    return torch.add(bias, q @ k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1)


def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout: Dropout) -> Tensor:
    """Scaled dot-product attention. q, k, v and the result are [rows, heads, length, head_width]."""
    bias = bias.to(q.dtype)
    if q.is_cpu and dropout.active:
        # The fused CPU kernel has no dropout, and its fallback draws slow masks.
        return dropout(_attention_weights(q, k, bias)) @ v
    return F.scaled_dot_product_attention(q, k, v, bias, dropout_p=dropout.rate if dropout.active else 0.0)


class Block(nn.Module):
    """`x += Attention(LN(x))`, then `x += FFN(LN(x))`. Attention has no output projection."""

    def __init__(
        self, settings: ModelSettings, dropout: Dropout, activation: Activation, qkv_activation: Activation | None
    ) -> None:
        super().__init__()
        dim = settings.dim
        self.heads = settings.heads
        self.dropout, self.activation, self.qkv_activation = dropout, activation, qkv_activation
        self.attention_norm = nn.LayerNorm(dim, eps=1e-8)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.feed_forward_norm = nn.LayerNorm(dim, eps=1e-8)
        self.hidden = nn.Linear(dim, dim)
        self.output = nn.Linear(dim, dim)
        for weight in (*self.qkv.weight.chunk(3), self.hidden.weight, self.output.weight):
            nn.init.xavier_uniform_(weight)
        for linear in (self.qkv, self.hidden, self.output):
            nn.init.zeros_(linear.bias)

    def project(self, x: Tensor, length: int) -> list[Tensor]:
        """q, k and v, each [rows, heads, length, head_width]."""
        qkv = self.qkv(self.attention_norm(x))
        if self.qkv_activation:
            qkv = self.qkv_activation(qkv)
        return [
            part.transpose(1, 2) for part in qkv.view(-1, length, 3, self.heads, x.shape[1] // self.heads).unbind(2)
        ]

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        """x and the result: [rows * length, dim]."""
        q, k, v = self.project(x, bias.shape[-1])
        x = x + attend(q, k, v, bias, self.dropout).transpose(1, 2).reshape(x.shape)
        hidden = self.dropout(self.activation(self.hidden(self.feed_forward_norm(x))))
        return x + self.dropout(self.output(hidden))


class Transformer(nn.Module):
    """Scaled embeddings plus learned positions, a stack of blocks, and a last layer norm."""

    def __init__(
        self,
        settings: ModelSettings,
        dropout: Dropout,
        activation: Activation,
        qkv_activation: Activation | None = None,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.positions = nn.Embedding(settings.max_len, settings.dim)
        nn.init.xavier_uniform_(self.positions.weight)
        self.blocks = nn.ModuleList(
            Block(settings, dropout, activation, qkv_activation) for _ in range(settings.layers)
        )
        self.norm = nn.LayerNorm(settings.dim, eps=1e-8)

    def forward(self, embeddings: Tensor, packing: Packing, bias: Tensor) -> Tensor:
        """The hidden state after each event: [events, dim] -> [events, dim], in fp32."""
        x = self.positions(packing.positions.flatten())
        x = self.dropout(x.index_add(0, packing.slots, embeddings * math.sqrt(embeddings.shape[1])))
        for block in self.blocks:
            x = block(x, bias)
        return self.norm(x).index_select(0, packing.slots).float()


@contextmanager
def recorded_attention(model: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Fills in each block's attention weights, [rows, heads, query, key], for a forward pass of this thread."""
    weights, thread = {}, threading.get_ident()

    def record(name: str, block: Block, inputs: tuple[Tensor, Tensor]) -> None:
        if threading.get_ident() == thread:
            q, k, _ = block.project(inputs[0], inputs[1].shape[-1])
            weights[name] = _attention_weights(q, k, inputs[1])

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, Block):
                hooks.enter_context(module.register_forward_pre_hook(partial(record, name)))
        yield weights
