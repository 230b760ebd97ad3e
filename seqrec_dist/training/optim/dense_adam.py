"""AdamW for the dense blocks. PyTorch's own `step` spends longer on its checks than on a small model's update."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqrec_dist.tables.optimizers import StepDecision, fused_adam


class DenseAdam(torch.optim.AdamW):
    """DeepSpeed calls `step` when the gradients are reduced: whole on every worker at stage 0, else partitioned."""

    # Set before each step: from the gradients to the learning rate and the decision.
    ruling: Callable[[list[Tensor]], tuple[float, StepDecision | None]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        for weight in self.param_groups[0]["params"]:
            weight.grad = None

    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights = [weight for weight in group["params"] if weight.grad is not None]
        gradients, states = [weight.grad.contiguous() for weight in weights], [self.state[weight] for weight in weights]
        if not states[0]:
            steps = weights[0].new_zeros(())  # one count serves all
            for weight, state in zip(weights, states, strict=True):
                state.update(step=steps, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
        lr, decision = self.ruling(gradients)
        steps = states[0]["step"].add_(decision.taken if decision else 1)
        tensors = [weights, gradients, *([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq"))]
        with torch.no_grad():
            fused_adam(tensors, steps, lr, group["betas"], group["eps"], decision, decay=group["weight_decay"])
