"""The losses by name, and their negatives."""

from dataclasses import dataclass

from seqrec_dist.options import option

# Import paths, so that reading the settings does not import torch.
LOSSES = {
    "bce": "seqrec_dist.objectives.losses:bce",
    "bpr": "seqrec_dist.objectives.losses:bpr",
    "sampled_softmax": "seqrec_dist.objectives.losses:sampled_softmax",
}


@dataclass
class LossSettings:
    name: str = option("sampled_softmax", "The loss.", choices=LOSSES)
    negatives: int | None = option(
        None, "Negatives per target. Default: 1024 for sampled_softmax, else 1.", at_least=1, below=2**20
    )
    sampling: str = option(
        "auto",
        "per_position draws each target's negatives outside the user's training events; shared draws one set "
        "for the whole batch, which is far faster for many. auto is per_position for up to 32 negatives.",
        choices=("auto", "per_position", "shared"),
    )
    l2: float = option(0.0, "L2 penalty on the table: a touched row's gradient gains l2 times the row.", at_least=0)

    def resolve(self) -> None:
        if self.negatives is None:
            self.negatives = 1024 if self.name == "sampled_softmax" else 1
        if self.sampling == "auto":
            self.sampling = "per_position" if self.negatives <= 32 else "shared"
