"""Fused updates of many tensors. The plain twins are `torch.optim.Adam`, `AdamW` and `Tensor.lerp_`."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class StepDecision:
    """What to do with a step's gradients: divide them by `divisor`, or skip the step where `overflow` is 1.

    Both are fp32 scalars on the device, so that acting on them does not wait for it.
    """

    divisor: Tensor
    overflow: Tensor

    @property
    def taken(self) -> Tensor:
        """1 if the step is taken, and 0 if it is skipped."""
        return 1 - self.overflow


def fused_adam(
    weights: list[Tensor],
    gradients: list[Tensor],
    exp_avg: list[Tensor],
    exp_avg_sq: list[Tensor],
    steps: Tensor,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    decision: StepDecision | None,
    l2: float = 0.0,
    decay: float = 0.0,
) -> None:
    """One step of Adam, or with `decay` of AdamW, in place. `steps` counts this one too."""
    (torch._fused_adamw_ if decay else torch._fused_adam_)(
        weights,
        gradients,
        exp_avg,
        exp_avg_sq,
        [],
        [steps] * len(weights),
        lr=lr,
        beta1=betas[0],
        beta2=betas[1],
        weight_decay=decay or l2,
        eps=eps,
        amsgrad=False,
        maximize=False,
        grad_scale=decision.divisor if decision else None,
        found_inf=decision.overflow if decision else None,
    )


def lerp_all_(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """Moves each tensor this share of the way to its end, in place."""
    if tensors:
        torch._foreach_lerp_(tensors, ends, weight)
