"""The losses by name, and their negatives."""

from dataclasses import dataclass

from seqrec_dist.core.imports import is_import_path
from seqrec_dist.core.options import option

# Import paths, so that reading the settings does not import torch.
LOSSES = {
    "bce": "seqrec_dist.objectives.losses:BCE",
    "bpr": "seqrec_dist.objectives.losses:BPR",
    "gbce": "seqrec_dist.objectives.losses:GBCE",
    "sampled_softmax": "seqrec_dist.objectives.losses:SampledSoftmax",
    "softmax": "seqrec_dist.objectives.losses:Softmax",
}
# The loss around a user's own function.
CUSTOM_LOSS = "seqrec_dist.objectives.custom:CustomLoss"


@dataclass(frozen=True)
class LossSettings:
    name: str = option("sampled_softmax", "The loss.", choices=LOSSES, importable="pkg.module:function")
    negatives: int | None = option(
        None,
        "Negatives per target. Default: 1024 or 4096 for sampled_softmax, 256 for gbce, else 1. Not for softmax.",
        at_least=1,
        below=2**20,
        by_log=True,
    )
    sampling: str = option(
        "auto",
        "per_position draws each target's negatives outside the user's training events. The others draw one set for "
        "the whole batch, which is far faster for many: shared uniformly, popularity by training events, in_batch "
        "from the batch's targets, and mixed half as shared and half as in_batch. "
        "auto is per_position for up to 32 negatives, else shared. Default: auto, or mixed for a dense or huge log.",
        choices=("auto", "per_position", "shared", "popularity", "in_batch", "mixed"),
        by_log=True,
    )
    hard_negatives: int = option(
        0,
        "With sampled_softmax on a CPU, a target trains on about this many of the shared negatives, drawn by their "
        "scores. That estimates the same loss with far less work. 0 takes all, as a GPU always does.",
        at_least=0,
        by_log=True,
        before=0,
    )
    logq: bool = option(True, "Whether sampled_softmax corrects a shared negative's score for its chance to be drawn.")
    calibration: float = option(0.75, "gbce's t: 0 is bce, and 1 gives calibrated probabilities.", at_least=0)
    l2: float = option(0.0, "L2 penalty on the table: a touched row's gradient gains l2 times the row.", at_least=0)

    @property
    def is_custom(self) -> bool:
        """Whether the loss is a user's own."""
        return is_import_path(self.name)

    @property
    def whole_catalog(self) -> bool:
        return self.name == "softmax"

    @property
    def has_hard_negatives(self) -> bool:
        """Whether `hard_negatives` applies, as it does to a softmax over shared negatives."""
        return self.name == "sampled_softmax" and self.sampling != "per_position"
