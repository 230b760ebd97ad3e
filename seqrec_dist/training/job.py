"""What a launcher hands to each worker."""

from dataclasses import dataclass
from typing import Literal

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.lease import Lease
from seqrec_dist.artifacts.saved_model import Origin, SavedModel
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.training.settings import WorkerSettings


@dataclass(frozen=True)
class Job:
    """A run to train. `settings` are resolved: no choice is left that depends on the data.

    start_from: the model that gives the first weights, unless there is a checkpoint.
    purpose: a search's trial ends at its last validation, a refit when its model is saved, and a run after the test.
    """

    settings: WorkerSettings
    dataset: Dataset
    folder: RunFolder
    lease: Lease
    start_from: SavedModel | None = None
    purpose: Literal["run", "trial", "refit"] = "run"

    def origin(self, step: int) -> Origin:
        return Origin.of(self.dataset, step, self.settings.eval.exclude_seen)
