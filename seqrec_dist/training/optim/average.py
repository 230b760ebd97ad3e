"""An exponential average of the weights over recent steps, at a cost per step that does not depend on the catalog."""

import numpy as np
import torch
from torch import Tensor

from seqrec_dist.tables.sharded import ShardedTable

# The dense blocks join the average once in this many steps, since under ZeRO 3 they must be gathered for it.
DENSE_EVERY = 4
# Early on, the average reaches back over this share of the steps so far, and so forgets the first weights.
_EARLY_SHARE = 0.25
_SMALLEST_SCALE = 1e-20


def kept_share(step: int, horizon: float) -> float:
    """How much of the average stays when the weights after `step`, which counts from 0, join it."""
    return 1 - 1 / max(min(horizon, _EARLY_SHARE * step), 2)


class Average:
    """The table's average is `weights - scale * lag`.

    When weights change by Δ, the distance from their average becomes `kept * (distance + Δ)`. The factor goes into
    `scale` for all rows at once, so a step writes only the rows that changed, and the average is still exact.
    """

    def __init__(self, table: ShardedTable, dense: dict[str, Tensor], horizon: float) -> None:
        self._table, self._horizon = table, horizon
        self.dense = {name: weight.clone() for name, weight in dense.items()}
        self.lag = table.zeros()
        self.scale = np.ones(())

    def follow(self, rows: Tensor | slice, change: Tensor) -> None:
        if isinstance(rows, slice):
            self.lag[rows].add_(change, alpha=1 / float(self.scale))
        else:
            self.lag.index_add_(0, rows, change.div_(float(self.scale)))

    def end_step(self, step: int, dense: dict[str, Tensor] | None) -> None:
        kept = kept_share(step, self._horizon)
        self.scale *= kept
        if float(self.scale) < _SMALLEST_SCALE:  # once in 46 horizons
            self.lag *= float(self.scale)
            self.scale[...] = 1
        if dense:
            torch._foreach_lerp_(list(self.dense.values()), list(dense.values()), 1 - kept**DENSE_EVERY)

    def shift_table(self, towards: bool) -> None:
        """Turns the table into its average or back, which needs no second table."""
        self._table.weights.add_(self.lag, alpha=float(self.scale) * (-1 if towards else 1))
