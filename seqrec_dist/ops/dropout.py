"""Dropout that can be replayed from a seed, and that is cheap on a CPU. The plain twin is `F.dropout`."""

import math
import random

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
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
        self._series: NDArray[np.float32] = np.empty(0, np.float32)
        self._typed: dict[torch.dtype, Tensor] = {}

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
        if not eager_on_cpu(x):
            return F.dropout(x, self.rate)
        window = self._next_window(x.numel())
        if x.dtype not in self._typed:
            self._typed[x.dtype] = torch.from_numpy(self._series).to(x.dtype)
        return x * self._typed[x.dtype][window].view(x.shape)

    def factors(self, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """The next mask, for a kernel to multiply by."""
        window = self._next_window(math.prod(shape))
        return self._series[window].reshape(shape)

    def _next_window(self, size: int) -> slice:
        if len(self._series) < _OFFSETS + size:
            # A longer series starts with the shorter one, so no mask depends on the sizes that came before.
            kept = np.random.default_rng(0).random(_OFFSETS + size * 5 // 4, np.float32) >= self.rate
            self._series, self._typed = np.divide(kept, 1 - self.rate, dtype=np.float32), {}
        offset = self._offsets.randrange(_OFFSETS)
        return slice(offset, offset + size)
