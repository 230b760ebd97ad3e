"""What `tune` searches, and how patiently."""

from dataclasses import dataclass
from typing import Any

from seqrec_dist.core.options import option

SPACE = "tune.space."


@dataclass(frozen=True)
class TuneSettings:
    space: dict[str, Any] = option(  # noqa: RUF009
        {},
        "The settings to search, such as tune.space.model.dim=[32,64] or tune.space.train.lr=log(1e-4,1e-2). "
        "Each has a list, uniform(low,high) or log(low,high).",
        free=True,
    )
    trials: int | None = option(
        None, "How many points to try. Default: the whole grid, or 20 if the space has a range.", at_least=1, free=True
    )
    grace_epochs: int = option(
        8,
        "After this many epochs, and after each doubling of them, only the better half of the trials goes on. "
        "0 stops none.",
        at_least=0,
        free=True,
    )
