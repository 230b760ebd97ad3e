"""Trains a peer for a given time, in its own environment."""

import time
from collections.abc import Callable


def epochs_within(seconds: float, epoch: Callable[[], object], top_ten: Callable[[], list]) -> dict:
    """The training time so far and each user's list, after each epoch that fits. Making the lists is not counted."""
    epochs: list[tuple[float, list]] = []
    took = 0.0
    while not epochs or took + took / len(epochs) <= seconds:
        started = time.perf_counter()
        epoch()
        took += time.perf_counter() - started
        epochs.append((took, top_ten()))
    return {"epochs": epochs}
