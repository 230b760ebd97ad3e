"""The guard against metrics on events that a saved model has trained on. It needs no torch."""

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.core import dates
from seqrec_dist.data.dataset import Manifest
from seqrec_dist.errors import UserError


def refuse_known_targets(saved: SavedModel, manifest: Manifest) -> None:
    """Refuses a dataset whose test events the model has trained on, since its metrics would flatter the model."""
    origin = saved.origin
    if manifest.fingerprint == origin.dataset or not manifest.users_in("test"):
        return
    if manifest.cut is None and manifest.ties != origin.ties and manifest.tied_share:
        raise UserError(
            f"The model in {saved.folder} saw events of equal time in another order, and may have trained on "
            f"these test targets. Set data.ties={origin.ties}."
        )
    if manifest.cut is None and origin.split == "none":
        problem = "was trained on all of its log, and so on the last event of each user who has none newer"
    elif manifest.cut is not None and origin.train_until is not None and manifest.cut <= origin.train_until:
        problem = "was trained on events after data.cut"
    else:
        return
    raise UserError(
        f"The model in {saved.folder} {problem}, so these test metrics would not be honest. "
        "Use data.split=time with a data.cut after its last event, or train with data.split=none."
    )


def validation_start(saved: SavedModel, manifest: Manifest) -> str | None:
    """The ISO date up to which the model may have trained on this dataset's validation targets, if it may have."""
    origin = saved.origin
    if origin.train_until is None or origin.split in ("leave_one_out", manifest.settings["split"]):
        return None
    return dates.iso_date(origin.train_until // 1000)
