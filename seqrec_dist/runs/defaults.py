"""The one rule that suits the settings to a log, where the user has not given them."""

import math
from collections.abc import Collection
from typing import Any

from seqrec_dist.config.schema import Settings, entries
from seqrec_dist.data.dataset import Dataset

KEYS = frozenset(entry.key for entry in entries(Settings()) if entry.option.by_log)
# Training events per item, from where a log counts as wholly sparse to where it counts as wholly dense.
_SPARSE, _DENSE = 12, 300
_HUGE = 2_000_000  # items


def suit_log(settings: Settings, dataset: Dataset, given: Collection[str]) -> dict[str, Any]:
    """A value for each of `KEYS` that applies to this model and loss. The user has set the `given` keys.

    With few events per item, what counts is a wide table, strong dropout, many negatives and a bias for each item.
    With many, it is depth, sharp scores and popular negatives.
    """
    manifest, users = dataset.manifest, dataset.users("train")
    items, targets = manifest.items, manifest.train_events - manifest.users
    density = min(max(math.log(manifest.train_events / items / _SPARSE, _DENSE / _SPARSE), 0), 1)
    dense = density > 0.5

    # A small catalog gains nothing from a wide table, and a huge one cannot afford it. DT4SR's is twice as wide.
    dim = 128 if dense or items > 200_000 else 256
    dim = 64 if items <= 1000 or items > _HUGE or settings.model.name == "dt4sr" else dim
    max_len = 100 if dense and targets > 50 * users else 50
    # A step has at most 6,400 targets and an epoch at least 64 steps, but a huge log gets larger batches.
    sequences = users + targets // max_len * (targets > max_len * users)
    batch_size = max(min(sequences // 64, 6400 * sequences // targets, 256), min(sequences // 2048, 4096), 16)
    batch_size = max(2 ** int(math.log2(batch_size)), (settings.train.lanes or 1) if "train.lanes" in given else 1)
    batch_size = settings.train.batch_size if "train.batch_size" in given else batch_size
    chosen: dict[str, Any] = {
        "model.dim": dim,
        "model.layers": 2 if density > 0.25 else 1,
        "model.heads": 1 if settings.model.dim % 2 else 2,
        "model.max_len": max_len,
        "model.dropout": round(0.5 - 0.25 * density, 2),
        "model.temperature": round(0.08 - 0.03 * density, 3),
        "train.batch_size": batch_size,
        # Decay must take many epochs however long they are, or a rare item is forgotten before it is seen again.
        "train.weight_decay": float(f"{min(10 * batch_size / sequences, 0.1):.2g}"),
        "train.average_epochs": 0.0 if items > _HUGE else 4.0,
    }
    if settings.model.temperature and settings.model.name != "dt4sr":
        chosen["model.item_bias"] = not dense
    if settings.loss.name == "sampled_softmax" and settings.loss.sampling == "shared":
        # Among very many items, uniform negatives alone hardly ever hit a likely one.
        mixed = items > 1000 and (dense or items > 65_536)
        chosen |= {"loss.negatives": 1024 if dense else 4096, "loss.sampling": "mixed" if mixed else "shared"}
    return chosen
