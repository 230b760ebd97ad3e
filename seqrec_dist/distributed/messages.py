"""What the leading worker tells the process that the user started, and what it hears back."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class Tick:
    epoch: int
    step: int
    last_step: int
    loss: float
    targets_per_second: float


@dataclass(frozen=True)
class EpochRecord:
    """A line of `history.jsonl`. `loss` is the mean per target, and `valid` has the metrics by protocol, if any."""

    epoch: int
    step: int
    loss: float
    targets: int
    train_seconds: float
    checkpoint_seconds: float
    valid: dict[str, dict[str, float]]

    @property
    def targets_per_second(self) -> float:
        return self.targets / self.train_seconds


@dataclass(frozen=True)
class EpochEnd:
    record: EpochRecord
    improved: bool


Event = Note | Tick | EpochEnd


class Link(Protocol):
    def send(self, event: Event) -> None:
        """Passes an event on to the driver. Only the leading worker is heard."""

    def stop_requested(self) -> bool: ...
