"""Optimizers that update only the rows that a step touched. Other rows keep their weights and moments."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from seqrec_dist.ops.kernels import put_rows
from seqrec_dist.tables.sharded import ShardedTable

# Is told of some rows of the shard, and by how much they changed.
Watcher = Callable[[Tensor | slice, Tensor], None]


@dataclass(frozen=True)
class StepDecision:
    """What to do with a step's gradients: divide them by `divisor`, or skip the step where `overflow` is 1.

    Both are fp32 scalars on the device, so that acting on them does not wait for it.
    """

    divisor: Tensor
    overflow: Tensor

    @property
    def taken(self) -> Tensor:
        return 1 - self.overflow


def fused_adam(
    tensors: list[list[Tensor]],
    steps: Tensor,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    decision: StepDecision | None,
    l2: float = 0.0,
    decay: float = 0.0,
) -> None:
    """The kernel of `torch.optim.Adam`, or with `decay` of `AdamW`, for weights, gradients and their two moments."""
    weights, gradients, exp_avg, exp_avg_sq = tensors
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


class RowOptimizer(ABC):
    """Bias correction counts the run's steps, not the row's. `state` holds all that a checkpoint needs but `steps`."""

    def __init__(self, table: ShardedTable, betas: tuple[float, float], eps: float, l2: float) -> None:
        self.betas, self.eps, self.l2 = betas, eps, l2
        self.steps = torch.zeros((), device=table.weights.device)
        self.state = {"weights": table.weights, **self._moments(table)}

    def step(
        self,
        touched: Tensor | None,
        gradients: Tensor,
        lr: float,
        decision: StepDecision | None,
        watcher: Watcher | None = None,
    ) -> None:
        """touched: [rows], distinct indices into the shard, or None for all. gradients: [rows, width]."""
        tensors = list(self.state.values())
        rows = tensors if touched is None else [tensor.index_select(0, touched) for tensor in tensors]
        before = rows[0].clone() if watcher else None
        self.steps += decision.taken if decision else 1
        self._update(rows, gradients, lr, decision)
        if watcher and before is not None:
            watcher(slice(None) if touched is None else touched, torch.sub(rows[0], before, out=before))
        if touched is not None:
            for tensor, updated in zip(tensors, rows, strict=True):
                put_rows(tensor, touched, updated)

    @abstractmethod
    def _moments(self, table: ShardedTable) -> dict[str, Tensor]: ...

    @abstractmethod
    def _update(self, rows: list[Tensor], gradients: Tensor, lr: float, decision: StepDecision | None) -> None:
        """Changes the weights and their moments in place."""


class RowAdam(RowOptimizer):
    def _moments(self, table: ShardedTable) -> dict[str, Tensor]:
        return {"exp_avg": table.zeros(), "exp_avg_sq": table.zeros()}

    def _update(self, rows: list[Tensor], gradients: Tensor, lr: float, decision: StepDecision | None) -> None:
        weights, exp_avg, exp_avg_sq = rows
        tensors = [[weights], [gradients.contiguous()], [exp_avg], [exp_avg_sq]]
        fused_adam(tensors, self.steps, lr, self.betas, self.eps, decision, l2=self.l2)


class RowWise(RowOptimizer):
    """Adam without momentum, and with one second moment for a whole row: a third of the memory.

    Each row counts its own updates for bias correction, since without momentum its first would be far too large.
    """

    def _moments(self, table: ShardedTable) -> dict[str, Tensor]:
        return {"row_moments": table.zeros(2)}

    def _update(self, rows: list[Tensor], gradients: Tensor, lr: float, decision: StepDecision | None) -> None:
        weights, moments = rows
        gradients = (gradients / decision.divisor if decision else gradients).add(weights, alpha=self.l2)
        squares = (gradients * gradients).mean(1, keepdim=True)
        updated = moments.lerp(torch.cat([squares, torch.ones_like(squares)], dim=1), 1 - self.betas[1])
        change = gradients * (lr / ((updated[:, :1] / updated[:, 1:]).sqrt() + self.eps))
        if decision:
            change, updated = (
                change.masked_fill(decision.overflow > 0, 0),
                updated.where(decision.overflow == 0, moments),
            )
        weights -= change
        moments.copy_(updated)


OPTIMIZERS: dict[str, type[RowAdam | RowWise]] = {"adam": RowAdam, "rowwise": RowWise}
