"""Epochs of steps, with validation, early stopping and checkpoints."""

import math
import time
from contextlib import closing, nullcontext
from dataclasses import replace

import torch

from seqrec_dist.distributed.messages import EpochEnd, EpochRecord, Link, Note, Tick
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all
from seqrec_dist.evaluation.metrics import Metrics
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.models.model import build_model
from seqrec_dist.ranking.content import Content
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.report import tensorboard
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.checkpoints.keeper import Checkpoints
from seqrec_dist.training.job import Job
from seqrec_dist.training.progress import Progress
from seqrec_dist.training.step import Learner

_TICK_SECONDS = 0.25
POOLING_SECONDS, _LONGEST_PAUSE = 0.2, 16


class Loop:
    def __init__(
        self, job: Job, batches: Batches, learner: Learner, checkpoints: Checkpoints, progress: Progress, link: Link
    ) -> None:
        settings = job.settings
        self._group = learner.table.group
        self._job = job
        self._learner = learner
        self._checkpoints = checkpoints
        self._link = link
        self.progress = progress
        self._batches = batches
        self._last_step = settings.train.epochs * self._batches.steps_per_epoch
        self._last_step = min(self._last_step, settings.train.max_steps or self._last_step)
        # A plain copy of the dense weights: under ZeRO 3 the engine's own would hang a worker that has no users.
        content = None if learner.content is None else Content(learner.content)
        model = build_model(settings.model, codings=job.codings, content=content is not None)
        self._scorer = Scorer(model.to(self._group.device), learner.table, content)
        protocols = settings.eval.protocols[:1]
        self._validation = Rounds(job.view, "valid", protocols, settings.eval, self._group, self._scorer.columns)
        self._loss = torch.zeros((), dtype=torch.float64, device=self._group.device)
        self._clock = self._pooled_at = time.perf_counter()
        self._pooled_step = self._next_pooling = progress.step

    def run(self) -> tuple[Scorer, int]:
        """Trains to the end. Returns the best model by validation, and the step at which it stood."""
        progress, steps = self.progress, self._batches.steps_per_epoch
        self._write_history(progress.history)
        while progress.step < self._last_step and not self._out_of_patience():
            self._train_until(min((progress.epochs + 1) * steps, self._last_step))
            if progress.step % steps == 0:
                self._end_epoch()
        self._checkpoints.save(progress)
        self._checkpoints.wait()
        if self._out_of_patience():
            train = self._job.settings.train
            gain = f"no gain above train.min_gain={train.min_gain:g}" if train.min_gain else "no gain"
            self._link.send(
                Note(f"Stopped after epoch {progress.epochs}: {gain} in train.patience={train.patience} epochs")
            )
        return self._scorer, self._choose_model()

    def _train_until(self, stop: int) -> None:
        progress = self.progress
        self._lap()
        with closing(self._batches.between(progress.step, stop)) as batches:
            for batch in batches:
                stopping, saving, ticking = self._poll_requests()
                if stopping or saving or ticking:
                    self._sync_progress()
                if stopping or saving:
                    self._checkpoints.save(progress)
                    progress.checkpoint_seconds += self._lap()
                if stopping:
                    self._checkpoints.wait()
                    raise Stopped(f"Stopped and saved at step {progress.step:,}. The same command carries on.")

                self._loss += self._learner.step(batch, progress.step)
                progress.step += 1
                progress.targets += batch.targets
        self._sync_progress()

    def _poll_requests(self) -> tuple[bool, bool, bool]:
        """Whether to stop, save or report before this step. Workers pool their requests, to act at one step."""
        step, leads, now = self.progress.step, self._group.leads, time.perf_counter()
        scheduled = self._checkpoints.scheduled(step)
        if step < self._next_pooling:
            return False, scheduled, False
        # The leader also says for how many steps they can do without this collective.
        pause = int(POOLING_SECONDS * (step - self._pooled_step) / (now - self._pooled_at))
        pause = min(pause, _LONGEST_PAUSE) if leads and self._group.size > 1 else 0
        tick = leads and now - self._clock > _TICK_SECONDS
        stopping, saving, ticking, pause = self._group.total(
            self._link.stop_requested(), self._checkpoints.due(), tick, pause
        )
        self._pooled_at, self._pooled_step, self._next_pooling = now, step, step + pause
        return bool(stopping), bool(saving) or scheduled, bool(ticking)

    def _sync_progress(self) -> None:
        """Moves the loss and the time since the last call into the progress. This alone waits for the device."""
        progress = self.progress
        progress.loss += float(self._group.sum(self._loss.add_(math.nan if self._learner.diverged() else 0)))
        self._loss.zero_()
        progress.seconds += self._lap()
        if not math.isfinite(progress.loss):
            remedy = "use train.precision=bf16" if self._learner.precision == "fp16" else "set train.clip"
            raise UserError(
                f"The loss or its gradient turned NaN or infinite by step {progress.step:,}. "
                f"Lower train.lr, or {remedy}."
            )
        if progress.targets:
            loss, speed = progress.loss / progress.targets, progress.targets / progress.seconds
            self._link.send(Tick(progress.epochs + 1, progress.step, self._last_step, loss, speed))

    def _lap(self) -> float:
        """The seconds since the last lap."""
        before, self._clock = self._clock, time.perf_counter()
        return self._clock - before

    def _end_epoch(self) -> None:
        progress = self.progress
        due = (progress.epochs + 1) % self._job.settings.eval.every_epochs == 0
        with self._learner.lend_weights(self._scorer.model) if due else nullcontext():
            valid, better = self._validate() if due else ({}, None)
            progress.end_epoch(valid)
            if better is not None:
                progress.best_step, progress.best_epoch, progress.best_metric = progress.step, progress.epochs, better
                self._checkpoints.save_best(self._scorer, self._job.origin(progress.step))
        self._write_history(progress.history)
        self._link.send(EpochEnd(progress.history[-1], better is not None))

    def _validate(self) -> tuple[dict[str, Metrics], float | None]:
        """The scorer's metrics, and the one that chooses the model if it is the best so far."""
        settings = self._job.settings.eval
        valid = rank_all(ModelRanker(self._scorer), self._validation).summary(settings.all_cutoffs)
        if not valid:
            return valid, None
        value = valid[settings.protocols[0]][settings.metric]
        return valid, value if self.progress.best_step is None or value > self.progress.best_metric else None

    def _out_of_patience(self) -> bool:
        """Whether the validation just now ended `patience` epochs that did not add `min_gain` to the best metric."""
        train, settings, history = self._job.settings.train, self._job.settings.eval, self.progress.history
        if not (train.patience and history and history[-1].valid):
            return False
        earlier = (record.valid for record in history[: -train.patience] if record.valid)
        before = max((valid[settings.protocols[0]][settings.metric] for valid in earlier), default=-math.inf)
        # The history may hold a better metric whose weights were lost. Patience then counts from `best_epoch` alone.
        no_gain = train.patience <= self.progress.epochs - self.progress.best_epoch
        return no_gain or before < self.progress.best_metric <= before * (1 + train.min_gain)

    def _choose_model(self) -> int:
        """Puts the best weights into the scorer.

        Weights that no scheduled validation has seen get one now. It stays out of the checkpoint, so that a run
        which is continued later equals one that never paused.
        """
        progress, better = self.progress, None
        if progress.targets or not progress.history[-1].valid or progress.best_step is None:
            self._learner.hand_over(self._scorer.model)
            valid, better = self._validate()
            *earlier, last = [*progress.history, progress.record({})] if progress.targets else progress.history
            last = replace(last, valid=valid)
            self._write_history([*earlier, last])
            if valid or progress.targets:
                self._link.send(EpochEnd(last, better is not None))
        if better is not None or progress.best_step is None:
            return progress.step
        self._checkpoints.load_best(self._scorer.model, progress.best_step)
        return progress.best_step

    def _write_history(self, records: list[EpochRecord]) -> None:
        """Writes the whole history anew, so that an epoch which is trained again is never listed twice."""
        if self._group.leads:
            self._job.lease.confirm()
            self._job.folder.write_history(records)
            if records:
                tensorboard.write_epoch(self._job.folder.tensorboard, records[-1])
