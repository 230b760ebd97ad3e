"""Adam on the rows that a step touched."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam

from seqrec_dist.tables.sharded import ShardedTable


@dataclass(frozen=True)
class Verdict:
    """What to do with a step's gradients: divide them by `divisor`, or skip the step where `overflow` is 1.

    Both are fp32 scalars on the device, so that acting on them does not wait for it.
    """

    divisor: Tensor
    overflow: Tensor


class RowAdam:
    """Other rows keep their weights and moments. Bias correction counts the run's steps, not the row's."""

    def __init__(self, table: ShardedTable, lr: float, betas: tuple[float, float], eps: float, l2: float) -> None:
        self.lr, self.betas, self.eps, self.l2 = lr, betas, eps, l2
        self.steps = torch.zeros((), device=table.weights.device)
        self.state = {
            "weights": table.weights,
            "exp_avg": torch.zeros_like(table.weights),
            "exp_avg_sq": torch.zeros_like(table.weights),
        }

    def step(self, touched: Tensor, gradients: Tensor, verdict: Verdict) -> None:
        """touched: [rows], distinct indices into the shard. gradients: [rows, width]."""
        weights, exp_avg, exp_avg_sq = rows = [tensor.index_select(0, touched) for tensor in self.state.values()]
        adam(
            [weights],
            [gradients],
            [exp_avg],
            [exp_avg_sq],
            [],
            [self.steps],
            fused=True,
            grad_scale=verdict.divisor,
            found_inf=verdict.overflow,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=self.lr,
            weight_decay=self.l2,
            eps=self.eps,
            maximize=False,
        )
        for tensor, updated in zip(self.state.values(), rows, strict=True):
            tensor.index_copy_(0, touched, updated)
