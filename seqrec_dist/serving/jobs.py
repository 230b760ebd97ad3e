"""What the drivers of `evaluate` and `recommend` hand to their workers, and what `recommend` gets back."""

from dataclasses import dataclass

import pyarrow as pa

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.core.ragged import Ints
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset, KnownTargets
from seqrec_dist.data.seen import Exclusion
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.serving.items import NewItems


@dataclass(frozen=True)
class Evaluate:
    saved: SavedModel
    dataset: Dataset
    settings: EvalSettings
    other: SavedModel | None
    known: KnownTargets


@dataclass(frozen=True)
class Recommend:
    """A request for every user's list.

    `beside_out` is a file that the driver put there, to prove that the writing worker sees the same folder.
    `meeting` are the items that meet `where`.
    """

    saved: SavedModel
    dataset: Dataset
    out: Location
    beside_out: Location
    k: int
    exclusion: Exclusion
    allow: pa.Array | None
    deny: pa.Array | None
    meeting: Ints | None = None
    new_items: NewItems | None = None


@dataclass(frozen=True)
class Totals:
    """What was written. `popular_users` had no known item, and `skipped_events` are those with an unknown one."""

    seconds: float
    users: int = 0
    rows: int = 0
    popular_users: int = 0
    skipped_events: int = 0
