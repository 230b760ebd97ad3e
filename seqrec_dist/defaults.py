"""The settings that follow from a log's statistics, where the user has not given them."""

from typing import Any

from seqrec_dist.config import Settings
from seqrec_dist.data.dataset import Manifest

KEYS = ("model.dim", "model.layers", "model.dropout", "loss.negatives", "loss.sampling", "train.batch_size")


def suit_log(settings: Settings, manifest: Manifest) -> dict[str, Any]:
    return {}
