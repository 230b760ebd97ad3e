"""Encoders and losses as users write them, good and bad. Workers import them from here."""

import torch
import torch.nn.functional as F
from torch import nn


class Recurrent(nn.Module):
    def __init__(self, dim, depth=1, batch_first=True, both_ways=False, kind="LSTM"):
        super().__init__()
        self.rnn = getattr(nn, kind)(
            dim, dim // (1 + both_ways), depth, batch_first=batch_first, bidirectional=both_ways
        )

    def forward(self, x, mask):
        return x + self.rnn(x)[0]


class Awkward(nn.Module):
    """Has buffers that stay and that change, and weights that are unused, frozen, and used twice."""

    def __init__(self, dim):
        super().__init__()
        self.unused = nn.Linear(dim, 3)
        self.frozen = nn.Linear(dim, dim).requires_grad_(False)
        self.first = self.second = nn.Linear(dim, dim)
        self.register_buffer("noise", torch.randn(dim))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("share", torch.tensor(0.5), persistent=False)

    def forward(self, x, mask):
        if self.training:
            self.calls = self.calls + 1
        means = x.cumsum(1) / mask.cumsum(1).unsqueeze(2)
        return self.second(self.first(self.frozen(x) + self.share * means + self.noise).tanh())


class Normed(nn.Module):
    """Its buffers learn from the data, and it draws random numbers of its own."""

    def __init__(self, dim):
        super().__init__()
        self.norm = nn.BatchNorm1d(dim)

    def forward(self, x, mask):
        return F.dropout(self.norm(x.mT).mT.cumsum(1), 0.2, self.training)


class Sum(nn.Module):
    """Has no weights at all."""

    def __init__(self, dim):
        super().__init__()

    def forward(self, x, mask):
        return x.cumsum(1)


class Attention(nn.Module):
    def __init__(self, dim, causal="always"):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(dim, 2, dim, dropout=0, batch_first=True)
        self.gate = nn.Parameter(torch.zeros(()))
        self.causal = causal

    def forward(self, x, mask):
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        causal = self.causal == "always" or (self.causal == "in_evaluation" and not self.training)
        causal = causal or (self.causal == "without_padding" and mask.all())
        return x + self.gate * self.layer(x, future if causal else None, ~mask)


class Shifted(nn.Module):
    def __init__(self, dim, by):
        super().__init__()
        self.by = by

    def forward(self, x, mask):
        return x + F.pad(x, (0, 0, 0, self.by))[:, self.by :]


class Branching(Sum):
    def forward(self, x, mask):
        return x if mask.all() else x * mask.unsqueeze(2)


class LastOnly(Sum):
    def forward(self, x, mask):
        return x[:, -1]


def hinge(positive, negative):
    return (1 - positive.unsqueeze(1) + negative).relu().mean(1)


def bpr(positive, negative):
    return -F.logsigmoid(positive.unsqueeze(1) - negative).mean(1)


def averaged(positive, negative):
    return hinge(positive, negative).mean()


def counted(positive, negative):
    return (negative > positive.unsqueeze(1)).float().sum(1)
