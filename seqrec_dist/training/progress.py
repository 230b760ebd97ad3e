"""How far a run has come. With the weights and the optimizers' state, this is all that a checkpoint holds.

The position in the data and all random numbers follow from `step`.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from seqrec_dist.distributed.messages import EpochRecord
from seqrec_dist.evaluation.results import ByProtocol


@dataclass
class Progress:
    step: int = 0
    # Sums over the epoch under way.
    loss: float = 0.0
    targets: int = 0
    seconds: float = 0.0
    checkpoint_seconds: float = 0.0
    # The best validation so far.
    best_step: int | None = None
    best_epoch: int = 0
    best_metric: float = 0.0
    # A record for each finished epoch.
    history: list[EpochRecord] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return replace(cls(**content), history=[EpochRecord(**record) for record in content["history"]])

    @property
    def epochs(self) -> int:
        return len(self.history)

    def record(self, valid: ByProtocol) -> EpochRecord:
        """The line in `history.jsonl` for the epoch under way."""
        mean_loss = self.loss / self.targets
        return EpochRecord(
            self.epochs + 1, self.step, mean_loss, self.targets, self.seconds, self.checkpoint_seconds, valid
        )

    def end_epoch(self, valid: ByProtocol) -> None:
        self.history.append(self.record(valid))
        self.loss, self.targets, self.seconds, self.checkpoint_seconds = 0.0, 0, 0.0, 0.0
