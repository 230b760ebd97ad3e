"""The precision of a step, and the loss scale that fp16 needs."""

import torch
from torch import Tensor

from seqrec_dist.training.settings import WorkerSettings

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
FIRST_LOSS_SCALE = 2.0**14
_STEPS_TO_DOUBLE_SCALE = 1000
# From this many multiplications per target on, a CPU gains more from bf16 than the conversions cost.
_WORTH_BF16 = 2**18


def resolve_precision(settings: WorkerSettings, catalog: int, device: torch.device) -> str:
    model, loss = settings.model, settings.loss
    if settings.train.precision != "auto":
        return settings.train.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    shared = (
        catalog if loss.whole_catalog else 0 if loss.sampling == "per_position" else min(loss.negatives or 0, catalog)
    )
    large = model.dim * (shared + model.layers * model.dim * (3 + 2 * model.feed_forward)) >= _WORTH_BF16
    return "bf16" if large and torch.cpu._is_avx512_bf16_supported() else "fp32"


class LossScale:
    """Device scalars, so that a step never waits to read them."""

    def __init__(self, device: torch.device) -> None:
        self.value, self._steps = torch.tensor(FIRST_LOSS_SCALE, device=device), torch.zeros((), device=device)
        self.scalars = {"loss_scale": self.value, "steps_at_scale": self._steps}

    def update(self, overflow: Tensor) -> None:
        """Halves the scale after an overflow, and doubles it after a long run without one."""
        self._steps.add_(1).mul_(1 - overflow)
        doubled = (self._steps == _STEPS_TO_DOUBLE_SCALE).float()
        self.value.mul_(1 + doubled - overflow / 2)
        self._steps.mul_(1 - doubled)

    def exhausted(self) -> bool:
        return float(self.value) < 1 / FIRST_LOSS_SCALE
