"""The files and folders of a run."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from seqrec_dist.core.storage import Location
from seqrec_dist.distributed.messages import EpochRecord


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @property
    def identity(self) -> Location:
        return self.root / "run.json"

    @property
    def config(self) -> Location:
        return self.root / "config.yaml"

    @property
    def data(self) -> Location:
        return self.root / "data"

    @property
    def trained(self) -> Location:
        return self.root / "_trained.parquet"  # a log's glob skips names with an underscore

    @property
    def leases(self) -> Location:
        return self.root / "leases"

    @property
    def checkpoints(self) -> Location:
        return self.root / "checkpoints"

    @property
    def history(self) -> Location:
        return self.root / "history.jsonl"

    @property
    def metrics(self) -> Location:
        return self.root / "metrics.json"

    @property
    def evaluation(self) -> Location:
        return self.root / "evaluation.json"

    @property
    def report(self) -> Location:
        return self.root / "report.html"

    @property
    def tensorboard(self) -> Location:
        return self.root / "tensorboard"

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def contents(self) -> list[Location]:
        """What training writes, and nothing else may."""
        files = [self.identity, self.config, self.history, self.metrics, self.report, self.trained]
        return [*files, self.data, self.checkpoints, self.model]

    def refit(self, epoch: int) -> Self:
        """The folder of the refit that starts from this epoch's weights. It is laid out like a run's."""
        return type(self)(self.root / f"refit-{epoch}")

    def read_history(self) -> list[EpochRecord]:
        lines = self.history.read().splitlines() if self.history.is_file() else []
        return [EpochRecord(**json.loads(line)) for line in lines]

    def write_history(self, records: list[EpochRecord]) -> None:
        self.history.write("".join(json.dumps(asdict(record)) + "\n" for record in records))


def has_checkpoint(checkpoints: Location) -> bool:
    """Whether a checkpoint was committed in this folder, intact or not."""
    return any(child.name.startswith("step-") and (child / "commit.json").is_file() for child in checkpoints.children())
