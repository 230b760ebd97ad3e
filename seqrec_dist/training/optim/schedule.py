"""The learning rate at each step."""

import math

from seqrec_dist.training.settings import TrainSettings

# Decay ends at this share of the rate, so that a run which is continued still learns.
_FLOOR = 0.02


def learning_rate(train: TrainSettings, step: int, steps_per_epoch: int) -> float:
    """A linear warm-up, times a half cosine. Neither depends on `train.epochs`, which may change on resuming."""
    rate = train.lr * min((step + 1) / max(train.warmup_steps, 1), 1)
    if train.decay_epochs:
        done = min(step / (train.decay_epochs * steps_per_epoch), 1)
        rate *= _FLOOR + (1 - _FLOOR) * (1 + math.cos(math.pi * done)) / 2
    return rate
