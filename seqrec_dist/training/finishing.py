"""What follows the last epoch: the model's scores are adjusted, and it is saved and tested."""

from seqrec_dist.artifacts.saved_model import ITEMS, TRAINED
from seqrec_dist.artifacts.weights import Fitted, replace_model
from seqrec_dist.core.event_columns import types_of
from seqrec_dist.distributed.messages import Link, Note
from seqrec_dist.errors import Stopped
from seqrec_dist.evaluation.adjusting import fit_adjustment
from seqrec_dist.evaluation.assessment import assess, validate
from seqrec_dist.evaluation.likeness import fit_likeness
from seqrec_dist.evaluation.trends import adjusted, blind_to
from seqrec_dist.models.adjustment import Adjustment, Likeness
from seqrec_dist.ranking.own_items import num_own_features
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.training.job import Job


def finish(job: Job, scorer: Scorer, step: int, link: Link) -> None:
    """Saves the model of `step`, and unless it is a refit tests it. All workers call this together."""
    group, manifest = scorer.group, job.dataset.manifest
    link.send(Note(f"Saving {'and testing ' * (job.purpose == 'run')}the model of step {step:,}"))
    if scorer.content:
        fitted = fit_likeness(scorer, job.view, job.settings.eval) if job.purpose == "run" else None
        scorer = scorer.with_likeness((job.likeness or Likeness()) if fitted is None else fitted)
    adjustment, counted_until = _adjustment(job, scorer), None
    # Users' last events lie all over the log's time. What is current at its end would not help to predict those.
    if adjustment and manifest.settings["split"] != "leave_one_out":
        scorer = adjusted(scorer, adjustment, job.view, "test")
        counted_until = (manifest.span or [0])[-1] if manifest.holds_out else None
    if group.leads:
        job.lease.confirm()
        job.folder.metrics.remove()  # an earlier model's must not pass for this one's
    copied = {ITEMS: job.dataset.catalog.file, TRAINED: job.folder.trained}
    if files := job.dataset.item_files:
        copied |= {name: files.folder / name for name in files.facts.files}
    replace_model(
        job.folder.model, scorer, Fitted(job.origin(step), adjustment, counted_until, manifest.item_facts), copied
    )
    if job.purpose == "refit":
        return
    if group.total(link.stop_requested())[0]:
        raise Stopped("Stopped after saving the model. The same command carries on.")
    valid = validate(blind_to(scorer, job.view, "valid", counted_until), job.view, job.settings.eval)
    assessment, _ = assess(scorer, job.view, job.settings.eval, step, valid)
    if group.leads:
        job.lease.confirm()
        job.folder.metrics.write_json(assessment.to_json())


def _adjustment(job: Job, scorer: Scorer) -> Adjustment | None:
    """One that is fitted to this run's held-out targets, or else that of the model which it started from.

    A model that starts from another has trained on most of the latest events, so only a new period can improve on that.
    """
    train, manifest, inherited = job.settings.train, job.dataset.manifest, job.adjustment
    if not (train.fit_trends or train.fit_repeats):
        return None
    if job.purpose == "run" and (manifest.valid_period or inherited is None):
        fitted = fit_adjustment(scorer, job.view, job.settings.eval, train.fit_trends, train.fit_repeats)
        if fitted is not None:
            return fitted
    if inherited is None:
        return None
    # The features of new event types come last.
    own = inherited.own + [0.0] * (num_own_features(len(types_of(job.codings))) - len(inherited.own))
    has_own = train.fit_repeats and inherited.own
    return Adjustment(inherited.trend * train.fit_trends, inherited.popularity, own if has_own else [])
