"""Dropout that can be replayed from a seed, and that is cheap on a CPU."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dropout(nn.Module):
    """On a CPU it draws 8 random bits per element, so the rate is rounded to a multiple of 1/256.

    PyTorch's own masks cost a quarter of a small model's step there. One instance serves a whole model.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self._threshold = min(round(rate * 256), 255)
        self._bits = np.random.SFC64(0)

    @property
    def active(self) -> bool:
        return self.training and self.rate > 0

    def seed(self, seed: int, device: torch.device) -> None:
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            self._bits = np.random.SFC64(seed)

    def forward(self, x: Tensor) -> Tensor:
        if not self.active:
            return x
        if not x.is_cpu:
            return F.dropout(x, self.rate)
        draws = self._bits.random_raw(x.numel() // 8 + 1).view(np.uint8)[: x.numel()]
        kept = torch.from_numpy((draws >= self._threshold).view(np.uint8)).view(x.shape)
        return x * kept.to(x.dtype).mul_(256 / (256 - self._threshold))
