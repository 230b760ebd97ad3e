"""The table's door for gradients, with the optimizer, the weight decay and the average behind it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from seqrec_dist.distributed.group import Group
from seqrec_dist.ops.adam import StepDecision
from seqrec_dist.ops.rows import added_up
from seqrec_dist.tables.average import RowAverage
from seqrec_dist.tables.optimizers import RowGradients, RowOptimizer, RowStep
from seqrec_dist.tables.routes import Route
from seqrec_dist.tables.sharded import ShardedTable

# Weight decay visits more rows per step than it was told to if a visit would else take more than this share off a row.
_LARGEST_DECAY = 0.1


@dataclass(frozen=True)
class Decay:
    """AdamW's decay at this `rate`, for about `rows_per_step` rows at a time. No step's rate is above `highest_lr`."""

    rate: float
    rows_per_step: int
    highest_lr: float


class TrainableTable(ShardedTable):
    """A table that learns.

    A step's optimizer changes only the rows that it touched. The others keep their weights and moments.

    `average_steps` is the horizon of the average, or 0 for none. A checkpoint holds the blocks and the `scalars`.
    """

    def __init__(
        self, num_items: int, width: int, group: Group, optimizer: RowOptimizer, decay: Decay, average_steps: float
    ) -> None:
        super().__init__(num_items, width, group)
        self._optimizer = optimizer
        self._decay = decay
        self._state |= {name: self._zeros(size) for name, size in optimizer.moment_widths(width).items()}
        self._optimized = list(self._state.values())
        self._steps = torch.zeros((), device=group.device)
        self.scalars = {"table_steps": self._steps}
        self._average = RowAverage(self._zeros(width), average_steps) if average_steps else None
        if self._average:
            self._state["lag"] = self._average.lag
            self.scalars["lag_scale"] = torch.from_numpy(self._average.scale)

    def collect(self, gradients: Tensor, route: Route, of_shard: Tensor | None = None) -> Callable[[], RowGradients]:
        """Sends the fetched rows' gradients to their owners. Returns a function that awaits and sums its own.

        `of_shard` are further gradients for the whole shard, as from a full softmax. All workers call this together.
        """
        arrived = self.group.start_exchange(gradients, route.asked, route.served)

        def summed() -> RowGradients:
            sums = arrived() if route.picks is None else added_up(len(route.touched), route.picks, arrived())
            if of_shard is None:
                return RowGradients(route.touched, sums)
            return RowGradients(None, of_shard.index_add_(0, route.touched, sums))

        return summed

    def apply(self, gradients: RowGradients, step: int, lr: float, decision: StepDecision | None) -> None:
        """Takes the run's `step` with gradients from `collect`: the update, then the decay, then the average."""
        self._steps += decision.taken if decision else 1
        follower = self._average.follower if self._average else None
        self._optimizer.update(self._optimized, gradients, RowStep(self._steps, lr, decision, follower))
        if self._decay.rate:
            self._decay_some_rows(step, lr, decision)
        if self._average:
            self._average.end_step(step)

    def show_average(self, shown: bool) -> None:
        """Turns the weights into their average, if one is kept, or back again. That needs no second table."""
        if self._average:
            self._weights.add_(self._average.lag, alpha=float(self._average.scale) * (-1 if shown else 1))

    def _decay_some_rows(self, step: int, lr: float, decision: StepDecision | None) -> None:
        """Each row is visited once in `period` steps, so all decay alike, however rarely touched, at a fixed cost."""
        decay = self._decay
        period = -(-self.num_items // decay.rows_per_step)
        period = max(min(period, int(_LARGEST_DECAY / (decay.highest_lr * decay.rate))), 1)
        rows = slice((step - self.owned.start) % period, None, period)
        share = max(1 - lr * decay.rate, 0) ** period - 1
        change = self._weights[rows] * (share * decision.taken if decision else share)
        self._weights[rows].add_(change)
        if self._average:
            self._average.follow(rows, change)
