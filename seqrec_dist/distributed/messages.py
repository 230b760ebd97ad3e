"""What the leading worker tells the process that the user started, and what it hears back."""

from dataclasses import dataclass
from typing import Any, Protocol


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
class EpochEnd:
    """`record` is the epoch's line in `history.jsonl`."""

    record: dict[str, Any]
    improved: bool


Event = Note | Tick | EpochEnd


class Link(Protocol):
    def send(self, event: Event) -> None:
        """Only the leading worker is heard."""

    def stop_requested(self) -> bool: ...
