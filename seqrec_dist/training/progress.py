"""How far a run has come. With the weights and the optimizers' state, this is all that a checkpoint holds.

The position in the data and all random numbers follow from `step`.
"""

from dataclasses import dataclass, field
from typing import Any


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
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def epochs(self) -> int:
        return len(self.history)

    def record(self, valid: dict[str, Any]) -> dict[str, Any]:
        """The line in `history.jsonl` for the epoch under way."""
        return {
            "epoch": self.epochs + 1,
            "step": self.step,
            "loss": self.loss / self.targets,
            "targets": self.targets,
            "train_seconds": self.seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
            "valid": valid,
        }

    def end_epoch(self, valid: dict[str, Any]) -> None:
        self.history.append(self.record(valid))
        self.loss, self.targets, self.seconds, self.checkpoint_seconds = 0.0, 0, 0.0, 0.0
