"""The function that every worker runs, whichever launcher started it."""

import errno
import socket
from contextlib import closing
from dataclasses import dataclass

from seqrec_dist.collectives import Group
from seqrec_dist.errors import UserError
from seqrec_dist.ranking.evaluator import Evaluator
from seqrec_dist.ranking.scorers import ModelScorer, Popularity
from seqrec_dist.report.events import Event, Link, Note
from seqrec_dist.serving import saved_model
from seqrec_dist.training.checkpoints import Checkpoints
from seqrec_dist.training.job import Job
from seqrec_dist.training.loop import Loop
from seqrec_dist.training.progress import Progress
from seqrec_dist.training.step import Learner
from seqrec_dist.training.store import Store


def work(job: Job, group: Group, link: Link) -> None:
    """Trains or resumes the run, then writes its model and its metrics."""
    try:
        _work(job, group, _LeaderSpeaks(link, group.leads))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"A disk on {socket.gethostname()} is full ({error.strerror}). Earlier checkpoints are intact: "
            "free some space and run the same command again."
        ) from error


def _work(job: Job, group: Group, link: Link) -> None:
    _check_storage(job, group)
    learner = Learner(job.settings, job.dataset.manifest.items, group)
    link.send(Note(_describe(job, learner, group)))
    with closing(learner.engine), closing(Store(job.folder.checkpoints, group, job.lease)) as store:
        checkpoints = Checkpoints(store, learner, job.settings.checkpoint, group)
        progress = checkpoints.resume(lambda text: link.send(Note(text)))
        if progress:
            link.send(Note(f"Resumed at step {progress.step:,}, after {progress.epochs} full epochs"))
        elif (job.folder.model / saved_model.INDEX).is_file():
            raise UserError(
                f"{job.folder.root} has a model but no checkpoint to continue from. Choose another run.dir."
            )
        else:
            learner.table.initialise(job.settings.run.seed)
        scorer, step = Loop(job, learner, checkpoints, progress or Progress(), link).run()
    link.send(Note(f"Saving and testing the model of step {step:,}"))
    _save_model(job, scorer, step, group)
    _test(job, scorer, step, group)


@dataclass(frozen=True)
class _LeaderSpeaks:
    link: Link
    leads: bool

    def send(self, event: Event) -> None:
        if self.leads:
            self.link.send(event)

    def stop_requested(self) -> bool:
        return self.link.stop_requested()


def _check_storage(job: Job, group: Group) -> None:
    """The lease has a random name, so a worker that finds it sees the very storage that the driver sees."""
    problem = None
    for key, place, is_seen in (
        ("run.dir", job.folder.root, job.lease.file.is_file),
        ("data.path", job.dataset.folder, lambda: not job.dataset.missing_files()),
    ):
        try:
            cause = None if is_seen() else "files that the driver sees are not there"
        except (OSError, UserError) as error:
            cause = str(error)
        if cause and not problem:
            problem = (
                f"Worker {group.rank} on {socket.gethostname()} cannot see {key} ({place}): {cause}. Use an s3:// or "
                "gs:// URI that every node has credentials for, or a disk that is mounted at the same path on all."
            )
    if problem := next(filter(None, group.gather(problem)), None):
        raise UserError(problem)


def _describe(job: Job, learner: Learner, group: Group) -> str:
    settings, shards = job.settings, group.gather(len(learner.table.rows))
    workers = "1 worker" if group.size == 1 else f"{group.size} workers"
    rows = (
        " + ".join(f"{size:,}" for size in shards) if group.size <= 4 else f"{group.size} shards of up to {shards[0]:,}"
    )
    text = (
        f"Training {settings.model.name} with {settings.loss.name} on {workers} ({group.device.type}, "
        f"{learner.precision}, ZeRO {settings.train.zero_stage}); table rows: {rows}"
    )
    if group.size > (settings.train.lanes or 0):
        text += f"\nOnly {settings.train.lanes} of the workers get users: train.lanes limits that"
    return text


def _save_model(job: Job, scorer: ModelScorer, step: int, group: Group) -> None:
    folder = job.folder.model
    if group.leads:
        job.lease.confirm()
        # Until the new index is written, an earlier model must not look whole, nor its metrics current.
        for stale in (job.folder.metrics, folder / saved_model.INDEX, folder):
            stale.remove()
        job.dataset.items_file.copy_to(folder / saved_model.ITEMS)
    group.total(0)
    files = saved_model.write_weights(folder, scorer.model, scorer.table)
    saved_model.write_index(
        folder, scorer.model, scorer.table, files, step=step, exclude_seen=job.settings.eval.exclude_seen
    )


def _test(job: Job, scorer: ModelScorer, step: int, group: Group) -> None:
    settings = job.settings.eval
    valid = Evaluator(job.dataset, "valid", settings.protocols, settings, group).metrics(scorer)
    test = Evaluator(job.dataset, "test", settings.protocols, settings, group)
    metrics = {
        "valid": valid,
        "test": test.metrics(scorer),
        "baselines": {"popularity": test.metrics(Popularity(job.dataset, group))},
        "step": step,
        "exclude_seen": settings.exclude_seen,
        "max_users": settings.max_users,
    }
    if group.leads:
        job.lease.confirm()
        job.folder.metrics.write_json(metrics)
