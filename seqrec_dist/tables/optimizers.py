"""Update rules for some rows of the table and their moments."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from seqrec_dist.ops.adam import StepDecision, adam_on_rows
from seqrec_dist.ops.rows import Follower, changing_rows


@dataclass(frozen=True)
class RowGradients:
    """The gradients of some of this worker's rows.

    touched: [rows], distinct indices into the shard, or None for all of it. values: [rows, width].
    """

    touched: Tensor | None
    values: Tensor


@dataclass(frozen=True)
class RowStep:
    """What an update needs to know of its step. `count` is that of the steps taken, with this one."""

    count: Tensor
    lr: float
    decision: StepDecision | None
    follower: Follower | None


@dataclass(frozen=True)
class RowOptimizer(ABC):
    """`l2` times a row is added to its gradient."""

    betas: tuple[float, float]
    eps: float
    l2: float

    @abstractmethod
    def moment_widths(self, width: int) -> dict[str, int]:
        """The name and width of each matrix that is kept beside weights of this `width`."""

    @abstractmethod
    def update(self, tables: list[Tensor], gradients: RowGradients, step: RowStep) -> None:
        """Changes the touched rows of `tables`, which are the weights and then their moments, in place."""


class RowAdam(RowOptimizer):
    """Adam, whose bias correction counts the run's steps and not the row's."""

    def moment_widths(self, width: int) -> dict[str, int]:
        return {"exp_avg": width, "exp_avg_sq": width}

    def update(self, tables: list[Tensor], gradients: RowGradients, step: RowStep) -> None:
        rule = (step.count, step.lr, self.betas, self.eps, step.decision, self.l2)
        adam_on_rows(tables, gradients.touched, gradients.values, *rule, step.follower)


class RowWise(RowOptimizer):
    """Adam without momentum, and with one second moment for a whole row: a third of the memory.

    Each row counts its own updates for bias correction, since without momentum its first would be far too large.
    """

    def moment_widths(self, width: int) -> dict[str, int]:
        return {"row_moments": 2}

    def update(self, tables: list[Tensor], gradients: RowGradients, step: RowStep) -> None:
        with changing_rows(tables, gradients.touched, step.follower) as (weights, moments):
            self._update(weights, moments, gradients.values, step.lr, step.decision)

    def _update(
        self, weights: Tensor, moments: Tensor, gradients: Tensor, lr: float, decision: StepDecision | None
    ) -> None:
        gradients = (gradients / decision.divisor if decision else gradients).add(weights, alpha=self.l2)
        squares = (gradients * gradients).mean(1, keepdim=True)
        updated = moments.lerp(torch.cat([squares, torch.ones_like(squares)], dim=1), 1 - self.betas[1])
        change = gradients * (lr / ((updated[:, :1] / updated[:, 1:]).sqrt() + self.eps))
        if decision:
            change = change.masked_fill(decision.overflow > 0, 0)
            updated = updated.where(decision.overflow == 0, moments)
        weights -= change
        moments.copy_(updated)


OPTIMIZERS: dict[str, type[RowAdam | RowWise]] = {"adam": RowAdam, "rowwise": RowWise}
