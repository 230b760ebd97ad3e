"""Refuses sizes that cannot fit a worker's device, before anything is allocated.

The counts are lower bounds, so a run that is refused could not have run, while one that passes may still run out.
"""

from seqrec_dist.data.dataset import Manifest
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.ops.device import memory_bytes
from seqrec_dist.tables.routes import shard_rows
from seqrec_dist.training.settings import WorkerSettings

_FP32 = 4  # bytes


def refuse_what_cannot_fit(settings: WorkerSettings, manifest: Manifest, steps_per_epoch: int, group: Group) -> None:
    """All workers call this together, and the one with the least memory decides."""
    needs = _least_bytes(settings, manifest, steps_per_epoch, group)
    available = min(group.gather(memory_bytes(group.device)))
    if (total := sum(needs.values())) > available:
        raise UserError(
            f"A worker would need at least {total / 1e9:,.1f} GB, and its device has {available / 1e9:,.1f} GB. "
            f"Most of it is for {max(needs, key=needs.__getitem__)}."
        )


def _least_bytes(settings: WorkerSettings, manifest: Manifest, steps_per_epoch: int, group: Group) -> dict[str, float]:
    """A worker's bytes by their use, each with the settings that would lower it."""
    model, loss, train = settings.model, settings.loss, settings.train
    towers = 2 if model.name == "dt4sr" else 1
    width = towers * model.dim * (1 if model.tied else 2)
    tables = (3 if train.table_optimizer == "adam" else 1) + bool(train.average_epochs)

    content = manifest.item_facts.width if manifest.item_facts else 0

    in_blocks = 0 if model.is_custom else model.layers * model.dim * (3 + 2 * model.feed_forward)
    weights = towers * model.dim * (in_blocks + model.max_len * model.positions)
    # The weights, and their gradients and two moments, which ZeRO shares out.
    dense_copies = 1 + 3 / (group.size if train.zero_stage else 1)

    # Without windows, all that is certain is one target for each user.
    targets = manifest.train_positions if train.windows else manifest.users_in("train")
    negatives = (loss.negatives or 0) if loss.sampling == "per_position" and not loss.whole_catalog else 0
    looked_up = targets / (steps_per_epoch * group.size * train.accumulation) * (2 + negatives)
    return {
        f"the table of {manifest.items:,} items: lower model.dim={model.dim}, raise cluster.workers, "
        "or set train.table_optimizer=rowwise": _FP32 * tables * shard_rows(manifest.items, group) * width,
        "the items' content: raise cluster.workers": _FP32 * content * shard_rows(manifest.items, group),
        f"the dense weights: lower model.dim={model.dim}, model.layers={model.layers} "
        f"or model.max_len={model.max_len}": _FP32 * dense_copies * weights,
        f"a step's rows and their gradients: lower loss.negatives={loss.negatives} or "
        f"train.batch_size={train.batch_size}, or raise train.accumulation": _FP32 * 2 * looked_up * width,
    }
