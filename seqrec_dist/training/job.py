"""What a launcher hands to each worker."""

from dataclasses import dataclass

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.lease import Lease
from seqrec_dist.artifacts.saved_model import Origin
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.training.settings import WorkerSettings


@dataclass(frozen=True)
class Job:
    """A run to train. `settings` are resolved: no choice is left that depends on the data."""

    settings: WorkerSettings
    dataset: Dataset
    folder: RunFolder
    lease: Lease
    # Without, as in a search, the run ends at its last validation.
    keeps_model: bool = True

    def origin(self, step: int) -> Origin:
        return Origin.of(self.dataset, step, self.settings.eval.exclude_seen)
