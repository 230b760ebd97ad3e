"""An exponential average of the dense weights over recent steps. The table keeps its own."""

from torch import Tensor

from seqrec_dist.ops.adam import lerp_all_
from seqrec_dist.tables.average import kept_share

# The weights join the average once in this many steps, since under ZeRO 3 they must be gathered for it.
DENSE_EVERY = 4


class DenseAverage:
    def __init__(self, weights: dict[str, Tensor], horizon: float) -> None:
        self.weights = {name: weight.clone() for name, weight in weights.items()}
        self._horizon = horizon

    def add(self, weights: dict[str, Tensor], step: int) -> None:
        """Lets the weights after `step`, a multiple of `DENSE_EVERY`, join for that many steps."""
        share = 1 - kept_share(step, self._horizon) ** DENSE_EVERY
        lerp_all_(list(self.weights.values()), list(weights.values()), share)
