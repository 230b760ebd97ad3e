"""An exponential average of a table's rows, at a cost per step that does not depend on the number of items."""

import numpy as np
from torch import Tensor

from seqrec_dist.ops.rows import Follower

# Early on, the average reaches back over this share of the steps so far, and so forgets the first weights.
_EARLY_SHARE = 0.25
_SMALLEST_SCALE = 1e-20


def kept_share(step: int, horizon: float) -> float:
    """How much of an average over `horizon` steps stays when the weights after `step`, counted from 0, join it."""
    return 1 - 1 / max(min(horizon, _EARLY_SHARE * step), 2)


class RowAverage:
    """The average of a shard's rows over recent steps.

    The average is `weights - scale * lag`.

    When weights change by Δ, the distance from their average becomes `kept * (distance + Δ)`. The factor goes into
    `scale` for all rows at once, so a step writes only the rows that changed, and the average is still exact.
    """

    def __init__(self, lag: Tensor, horizon: float) -> None:
        self.lag = lag
        self.scale = np.ones(())
        self._horizon = horizon

    @property
    def follower(self) -> Follower:
        """Where this step's changes of the weights must be added."""
        return Follower(self.lag, 1 / float(self.scale))

    def follow(self, rows: slice, change: Tensor) -> None:
        """Takes note that these rows of the weights changed by this much."""
        self.lag[rows].add_(change, alpha=self.follower.factor)

    def end_step(self, step: int) -> None:
        self.scale *= kept_share(step, self._horizon)
        if float(self.scale) < _SMALLEST_SCALE:  # once in 46 horizons
            self.lag *= float(self.scale)
            self.scale[...] = 1
