"""AdamW for the dense blocks. PyTorch's own `step` spends longer on its checks than on a small model's update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqrec_dist.ops.adam import StepDecision, fused_adam


class DenseAdam(torch.optim.AdamW):
    """AdamW that asks `plan_step` before each update.

    DeepSpeed calls `step` when the gradients are reduced: whole on every worker at stage 0, else partitioned.
    """

    # Set before each step: from the gradients to the learning rate and the decision.
    plan_step: Callable[[list[Tensor]], tuple[float, StepDecision | None]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in self.param_groups[0]["params"]:
            weight.grad = None

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = group["params"]
        # A weight that the step did not use counts as having zero gradient, as it does after an all-reduce.
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad.contiguous() for w in weights]
        states = [self.state[weight] for weight in weights]
        if not states[0]:
            steps = weights[0].new_zeros(())  # one count serves all
            for weight, state in zip(weights, states, strict=True):
                state.update(step=steps, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        lr, decision = self.plan_step(gradients)
        steps = states[0]["step"].add_(decision.taken if decision else 1)
        exp_avg, exp_avg_sq = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))
        betas, eps, decay = group["betas"], group["eps"], group["weight_decay"]
        with torch.no_grad():
            fused_adam(weights, gradients, exp_avg, exp_avg_sq, steps, lr, betas, eps, decision, decay=decay)
