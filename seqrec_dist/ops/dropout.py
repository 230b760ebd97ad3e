"""Dropout that can be replayed from a seed, and that is cheap on a CPU. The plain twin is `F.dropout`."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrec_dist.ops.device import eager_on_cpu, seed_generator

# The places at which a mask can start.
_OFFSETS = 2**17


class Dropout(torch.nn.Module):
    """On a CPU a mask is a window at a random offset into one long, fixed series of independent draws.

    Drawing each mask anew costs a quarter of a small model's step there. One instance serves a whole model.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._offsets = random.Random(0)
        self._series: dict[torch.dtype, Tensor] = {}

    @property
    def active(self) -> bool:
        return self.training and self.rate > 0

    def seed(self, seed: int, device: torch.device) -> None:
        """Makes the masks that follow, and any that torch draws on this device, a function of `seed`."""
        self._offsets.seed(seed)
        seed_generator(device, seed)

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        return x * self.mask(x.contiguous()) if eager_on_cpu(x) else F.dropout(x, self.rate)

    def mask(self, x: Tensor) -> Tensor:
        """What to multiply a contiguous `x` on a CPU by."""
        series, offset = self._series.get(x.dtype), self._offsets.randrange(_OFFSETS)
        if series is None or len(series) < _OFFSETS + x.numel():
            # A longer series starts with the shorter one, so no mask depends on the sizes that came before.
            kept = np.random.default_rng(0).random(_OFFSETS + x.numel() * 5 // 4, np.float32) >= self.rate
            series = self._series[x.dtype] = (torch.from_numpy(kept) / (1 - self.rate)).to(x.dtype)
        return series.as_strided(x.shape, x.stride(), offset)
