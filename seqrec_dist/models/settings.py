"""The models by name, and their size."""

from dataclasses import dataclass
from typing import Any

from seqrec_dist.core.imports import is_import_path
from seqrec_dist.core.options import option

# Import paths, so that reading the settings does not import torch.
MODELS = {
    "sasrec": "seqrec_dist.models.sasrec:SASRec",
    "dt4sr": "seqrec_dist.models.dt4sr:DT4SR",
    "hstu": "seqrec_dist.models.hstu:HSTU",
}
# The model around a user's own encoder.
CUSTOM_MODEL = "seqrec_dist.models.custom:CustomModel"
OPTIONS = "model.options."


@dataclass(frozen=True)
class ModelSettings:
    name: str = option("sasrec", "The model.", choices=MODELS, importable="pkg.module:Class")
    dim: int = option(64, "Hidden width. DT4SR has two towers, each this wide.", at_least=1, by_log=True)
    layers: int = option(2, "Transformer blocks.", at_least=0, by_log=True)
    heads: int = option(1, "Attention heads. They must divide model.dim.", at_least=1, by_log=True)
    max_len: int = option(50, "How many of a user's latest events the model reads.", at_least=1, by_log=True)
    dropout: float = option(0.3, "Dropout rate.", at_least=0, below=1, by_log=True)
    temperature: float = option(
        0.08,
        "SASRec and HSTU score by cosine divided by this, or by plain dot product if it is 0.",
        at_least=0,
        by_log=True,
    )
    item_bias: bool = option(
        False,
        "With a temperature, whether the last entry of an item's row is a bias on its score.",
        by_log=True,
        before=False,
    )
    positions: bool = option(True, "Whether a learned position embedding is added to the input.")
    time_gaps: bool = option(False, "Whether the time since the event before is added to the input.")
    tied: bool = option(True, "Whether an item has one embedding, or one as an input and one as a candidate.")
    feed_forward: int = option(1, "The feed-forward net's width, in multiples of model.dim. Not for HSTU.", at_least=1)
    gated: bool = option(False, "Whether the feed-forward net is gated (SwiGLU). Not for HSTU.")
    projection: bool = option(False, "Whether attention has an output projection. Not for HSTU.")
    residual: bool = option(True, "Whether blocks have residual connections. Not for HSTU.")
    options: dict[str, Any] = option(  # noqa: RUF009
        {}, "Keyword arguments for your own encoder, such as model.options.depth=2."
    )

    @property
    def is_custom(self) -> bool:
        """Whether the encoder is a user's own."""
        return is_import_path(self.name)

    @property
    def reads_times(self) -> bool:
        return self.name == "hstu" or self.time_gaps

    @property
    def attends_in_tiles(self) -> bool:
        """Whether attention needs the sequences in short rows even where the fused kernel runs."""
        return self.name == "hstu"
