"""Refuses an evaluation that a dataset cannot have, before any work. That needs no torch."""

from collections.abc import Sequence

from seqrec_dist.data.dataset import Manifest
from seqrec_dist.data.seen import check_excluded_types
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.baseline_choice import baselines_for
from seqrec_dist.evaluation.settings import EvalSettings


def check_evaluation_on(settings: EvalSettings, manifest: Manifest, model_types: Sequence[str] = ()) -> None:
    baselines_for(settings, manifest)
    check_excluded_types(settings.exclusion.types, [*manifest.types, *model_types])
    if manifest.cut is not None and manifest.train_users is None and settings.targets != "first":
        raise UserError(
            f"eval.targets={settings.targets} needs a user's whole test period, and release 0.1.0 prepared this "
            "dataset with only its first event. Give the raw log as data.path."
        )
    if manifest.cut is None and manifest.users_in("test") and not manifest.users_in("test", settings.targets == "each"):
        raise UserError("No user of data.test_path has an earlier event. If users are sessions, set eval.targets=each.")
    if manifest.cut is not None and not manifest.users_in("test", settings.targets == "each"):
        sessions = "If users are sessions, set eval.targets=each." if manifest.users_in("test") else "Move the cut."
        raise UserError(
            f"No user has events on both sides of data.cut={manifest.settings['cut']}, with a target after it, so "
            f"there would be nothing to test. {sessions}"
        )
