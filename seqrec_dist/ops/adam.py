"""Fused updates of many tensors. The plain twins are `torch.optim.Adam`, `AdamW` and `Tensor.lerp_`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from seqrec_dist.ops.rows import Follower, changing_rows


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


def adam_on_rows(
    tables: list[Tensor],
    index: Tensor | None,
    gradients: Tensor,
    steps: Tensor,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    decision: StepDecision | None,
    l2: float,
    follower: Follower | None,
) -> None:
    """`fused_adam` on these distinct rows, or all, of the weights and their two moments. A CPU copies none of them."""
    gradients = gradients.contiguous()
    if not gradients.is_cpu:
        with changing_rows(tables, index, follower) as (weights, exp_avg, exp_avg_sq):
            fused_adam([weights], [gradients], [exp_avg], [exp_avg_sq], steps, lr, betas, eps, decision, l2=l2)
    elif not (decision and decision.overflow):
        from seqrec_dist.ops.kernels.rows import adam

        first, second = (1 - beta ** float(steps) for beta in betas)
        divisor = float(decision.divisor) if decision else 1
        numbers = (lr / first, *betas, second**-0.5, eps, l2, 1 / divisor, follower.factor if follower else 0)
        rows = torch.arange(len(gradients)) if index is None else index
        tensors = (*tables, follower.table if follower else gradients[:0], rows, gradients)
        adam(*(tensor.numpy() for tensor in tensors), tuple(map(float, numbers)))


def lerp_all_(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """Moves each tensor this share of the way to its end, in place."""
    if tensors:
        torch._foreach_lerp_(tensors, ends, weight)
