"""The inputs of one forward pass."""

from dataclasses import dataclass

from torch import Tensor

from seqrec_dist.ops.device import Tensors
from seqrec_dist.ops.packing import Packing


@dataclass(frozen=True)
class MicroBatch(Tensors):
    """What one forward pass needs.

    lookups: indices into the rows that the step fetched. First each slot's input, then each slot's positive, and then
        either the shared negatives, or each slot's first negative, each slot's second, and so on.
    weights: [slots], the weight of a target's gradient, and 0 for a slot without one. The reported loss counts targets
        alike.
    hits: for shared negatives [slots, 1], which of them is the positive, or -1. Else [slots, negatives], whether it is.
    log_q_correction: [shared negatives], added to their scores. None for other negatives.
    offsets: [slots], where the random numbers start that draw a target's hard negatives. None if it meets them all.
    """

    packing: Packing
    lookups: Tensor
    weights: Tensor
    hits: Tensor
    log_q_correction: Tensor | None = None
    offsets: Tensor | None = None
