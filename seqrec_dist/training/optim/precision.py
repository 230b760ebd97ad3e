"""The precision of a step, and the loss scale that fp16 needs."""

import torch
from torch import Tensor

from seqrec_dist.ops.device import gains_from_bf16
from seqrec_dist.training.settings import WorkerSettings

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
FIRST_LOSS_SCALE = 2.0**14
_STEPS_TO_DOUBLE_SCALE = 1000


def resolve_precision(settings: WorkerSettings, num_items: int, device: torch.device) -> str:
    """`train.precision`, with `auto` decided for this device."""
    model, loss = settings.model, settings.loss
    if settings.train.precision != "auto":
        return settings.train.precision
    shared_negatives = 0 if loss.sampling == "per_position" else min(loss.negatives or 0, num_items)
    scored = num_items if loss.whole_catalog else shared_negatives
    multiplications = model.dim * (scored + model.layers * model.dim * (3 + 2 * model.feed_forward))
    return "bf16" if gains_from_bf16(device, multiplications) else "fp32"


class LossScale:
    """The factor on the loss in fp16. It is kept on the device, so that a step never waits to read it."""

    def __init__(self, device: torch.device) -> None:
        self.value = torch.tensor(FIRST_LOSS_SCALE, device=device)
        self._steps = torch.zeros((), device=device)
        self.scalars = {"loss_scale": self.value, "steps_at_scale": self._steps}

    def update(self, overflow: Tensor) -> None:
        """Halves the scale after an overflow, and doubles it after a long run without one."""
        self._steps.add_(1).mul_(1 - overflow)
        doubled = (self._steps == _STEPS_TO_DOUBLE_SCALE).float()
        self.value.mul_(1 + doubled - overflow / 2)
        self._steps.mul_(1 - doubled)

    def exhausted(self) -> bool:
        return float(self.value) < 1 / FIRST_LOSS_SCALE
