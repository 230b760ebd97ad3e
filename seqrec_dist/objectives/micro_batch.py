"""The inputs of one forward pass."""

from dataclasses import dataclass

from torch import Tensor

from seqrec_dist.ops.device import Tensors
from seqrec_dist.ops.packing import Packing


@dataclass(frozen=True)
class MicroBatch(Tensors):
    """What one forward pass needs.

    lookups: indices into the rows that the step fetched. First each slot's input, then each target's positive, and then
        either the shared negatives, or each target's first negative, each target's second, and so on.
    weights: [targets], the weight of a target's gradient, or 0 for none. The reported loss counts targets alike.
    hits: for shared negatives [targets, 1], which of them is the positive, or -1. Else [targets, negatives], whether it
        is.
    log_q_correction: [shared negatives], added to their scores. None for other negatives.
    offsets: [targets], where the random numbers start that draw a target's hard negatives. None if it meets them all.
    slots: [targets], the slot that predicts each. None if there is a target for every slot.
    content, shard_content: that of the fetched rows, and for a full softmax of the shard. The step fills them in.
    """

    packing: Packing
    lookups: Tensor
    weights: Tensor
    hits: Tensor
    log_q_correction: Tensor | None = None
    offsets: Tensor | None = None
    slots: Tensor | None = None
    content: Tensor | None = None
    shard_content: Tensor | None = None
