"""What a launcher hands to each worker."""

from dataclasses import dataclass, field
from typing import Literal

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.lease import Lease
from seqrec_dist.artifacts.saved_model import Origin, SavedModel
from seqrec_dist.core.event_columns import Codings
from seqrec_dist.data.dataset import Dataset, KnownTargets
from seqrec_dist.data.loading.view import View
from seqrec_dist.models.adjustment import Adjustment, Likeness
from seqrec_dist.training.settings import WorkerSettings

Purpose = Literal["run", "trial", "refit"]


@dataclass(frozen=True)
class Job:
    """A run to train. `settings` are resolved: no choice is left that depends on the data.

    start_from: the model that gives the first weights, unless there is a checkpoint.
    known: the held-out targets that it has trained on. codings: those of the columns that the model reads.
    adjustment, likeness: those of the model which it starts from.
    purpose: a search's trial ends at its last validation, a refit when its model is saved, and a run after the test.
    """

    settings: WorkerSettings
    dataset: Dataset
    folder: RunFolder
    lease: Lease
    start_from: SavedModel | None = None
    purpose: Purpose = "run"
    known: KnownTargets = field(default_factory=dict)
    codings: Codings = field(default_factory=dict)
    adjustment: Adjustment | None = None
    likeness: Likeness | None = None

    @property
    def view(self) -> View:
        return View.own(self.dataset, self.known)

    def origin(self, step: int) -> Origin:
        return Origin.of(self.dataset, step, self.settings.eval.exclusion)
