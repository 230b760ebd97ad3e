"""The function that every worker runs, whichever launcher started it."""

import errno
import socket
from contextlib import closing

from seqrec_dist.artifacts.folder import has_checkpoint
from seqrec_dist.artifacts.saved_model import INDEX
from seqrec_dist.artifacts.shared_storage import require_files
from seqrec_dist.artifacts.weights import read_content, read_dense
from seqrec_dist.distributed.group import Group
from seqrec_dist.distributed.messages import Link, Note
from seqrec_dist.errors import UserError
from seqrec_dist.models.contract import check_encoder
from seqrec_dist.tables.routes import shard_range
from seqrec_dist.tables.sharded import initialise
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.checkpoints.keeper import Checkpoints
from seqrec_dist.training.checkpoints.store import Store
from seqrec_dist.training.finishing import finish
from seqrec_dist.training.job import Job
from seqrec_dist.training.loop import Loop
from seqrec_dist.training.memory import refuse_what_cannot_fit
from seqrec_dist.training.optim.precision import DTYPES, resolve_precision
from seqrec_dist.training.progress import Progress
from seqrec_dist.training.step import Learner
from seqrec_dist.training.warm_start import inherit_rows


def work(job: Job, group: Group, link: Link) -> None:
    """Trains or resumes the run, then writes its model and its metrics."""
    try:
        _work(job, group, link)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"A disk on {socket.gethostname()} is full ({error.strerror}). Earlier checkpoints are intact: "
            "free some space and run the same command again."
        ) from error


def _work(job: Job, group: Group, link: Link) -> None:
    # The lease has a random name, so a worker that finds it sees the very storage that the driver sees.
    require_files({"run.dir": job.lease.file, "data.path": job.dataset.catalog.file}, group)
    batches = Batches(job.dataset, job.settings, group, job.codings)
    refuse_what_cannot_fit(job.settings, job.dataset.manifest, batches.steps_per_epoch, group)
    if job.settings.model.is_custom:
        precision = resolve_precision(job.settings, job.dataset.manifest.items, group.device)
        check_encoder(job.settings.model, group.device, DTYPES[precision])
    if earlier := None if has_checkpoint(job.folder.checkpoints) else job.start_from:
        require_files({"train.init_from": earlier.folder / INDEX}, group)
    dense = read_dense(earlier) if earlier else None
    content = read_content(job.dataset.item_files, job.dataset.catalog, shard_range(job.dataset.manifest.items, group))
    learner = Learner(
        job.settings, job.dataset.manifest.items, batches.steps_per_epoch, group, dense, job.codings, content
    )
    link.send(Note(_describe(job, learner, group)))
    with closing(learner.engine), closing(Store(job.folder.checkpoints, group, job.lease)) as store:
        checkpoints = Checkpoints(store, learner, job.settings.checkpoint, group)
        progress = checkpoints.resume(lambda text: link.send(Note(text)))
        if progress:
            link.send(Note(f"Resumed at step {progress.step:,}, after {progress.epochs} full epochs"))
        else:
            initialise(learner.table, job.settings.run.seed)
        if earlier:
            known = inherit_rows(learner.table, job.dataset.catalog, earlier)
            new = learner.table.num_items - known
            link.send(Note(f"Starting from {earlier.folder}: {known:,} items keep their rows, {new:,} are new"))
        scorer, step = Loop(job, batches, learner, checkpoints, progress or Progress(), link).run()
    if job.purpose != "trial":
        finish(job, scorer, step, link)


def _describe(job: Job, learner: Learner, group: Group) -> str:
    settings, shards = job.settings, group.gather(len(learner.table.owned))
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
