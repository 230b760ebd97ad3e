"""Saves, prunes and resumes a run's checkpoints, `step-N`, and the best models that they refer to, `best-N`."""

import re
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from seqrec_dist.artifacts.folder import has_checkpoint
from seqrec_dist.artifacts.saved_model import Origin, SavedModel
from seqrec_dist.artifacts.weights import Fitted, read_tensors, read_weights, save_model, write_tensors
from seqrec_dist.core.storage import Location
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.models.model import Model
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.training.checkpoints.store import Store
from seqrec_dist.training.checkpoints.table import load_table, save_table
from seqrec_dist.training.optim.engine import TAG
from seqrec_dist.training.progress import Progress
from seqrec_dist.training.settings import CheckpointSettings
from seqrec_dist.training.step import Learner

_AVERAGE, _UNTRAINED = "average.safetensors", "untrained.safetensors"


def _name(kind: str, step: int) -> str:
    return f"{kind}-{step:09d}"


class Checkpoints:
    def __init__(self, store: Store, learner: Learner, settings: CheckpointSettings, group: Group) -> None:
        self._store = store
        self._learner = learner
        self._settings = settings
        self._group = group
        self._saved_step = 0
        self._saved_at = time.monotonic()

    def scheduled(self, step: int) -> bool:
        return bool(self._settings.every_steps and step % self._settings.every_steps == 0)

    def due(self) -> bool:
        """Whether it is time to save. Only the leader says so, and not while an upload is under way."""
        interval = self._settings.every_seconds or min(max(50 * self._store.seconds, 10), 900)
        return self._store.idle() and self._group.leads and time.monotonic() - self._saved_at >= interval

    def save(self, progress: Progress) -> None:
        if progress.step == self._saved_step:
            return
        learner, step = self._learner, progress.step

        def write(folder: Path) -> None:
            learner.engine.save(folder)
            save_table(learner.table, folder / "table")
            if learner.average and self._group.leads:
                write_tensors(Location.parse(folder / _AVERAGE), learner.average.weights)
            if (untrained := learner.engine.untrained_state()) and self._group.leads:
                write_tensors(Location.parse(folder / _UNTRAINED), untrained)

        content = {
            "workers": self._group.size,
            "scalars": {name: float(value) for name, value in learner.scalars.items()},
            "progress": asdict(progress),
        }
        self._store.commit(_name("step", step), write, content, then=lambda: self._prune(step))
        self._saved_step = step
        self._saved_at = time.monotonic()

    def save_best(self, scorer: Scorer, origin: Origin) -> None:
        def write(folder: Path) -> None:
            save_model(Location.parse(folder), scorer, Fitted(origin), {})

        self._store.commit(_name("best", origin.step), write, {}, then=lambda: self._prune(origin.step))

    def load_best(self, model: Model, step: int) -> None:
        """Overwrites `model` and the table's weights, so training cannot go on after it."""
        self.wait()
        read_weights(SavedModel.open(self._store.root / _name("best", step)), model, self._learner.table)

    def wait(self) -> None:
        """Returns when everything saved so far is committed."""
        self._store.wait()
        self._group.total(0)  # the leader commits last

    def _steps(self, kind: str) -> list[int]:
        """The steps of the folders of this kind, newest first."""
        found = (re.fullmatch(rf"{kind}-(\d+)", child.name) for child in self._store.root.children())
        return sorted((int(match[1]) for match in found if match), reverse=True)

    def _prune(self, newest: int) -> None:
        """Removes all but the last few checkpoints and their best models. Those after `newest` are being written."""
        steps, bests = ([step for step in self._steps(kind) if step <= newest] for kind in ("step", "best"))
        markers = [(step, self._store.marker(_name("step", step))) for step in steps]
        kept = {step: marker for step, marker in markers if marker}
        kept = dict(list(kept.items())[: self._settings.keep])
        needed = {marker["progress"]["best_step"] for marker in kept.values()} | set(bests[:1])
        for kind, found, wanted in (("step", steps, set(kept)), ("best", bests, needed)):
            for step in set(found) - wanted:
                if step < newest:
                    self._store.remove(_name(kind, step))

    def resume(self, say: Callable[[str], None]) -> Progress | None:
        """Loads the newest intact checkpoint, and removes what was written after it."""
        step, best_lost = self._choose(say)
        self._group.total(0)  # everybody has looked
        if self._group.leads:
            for kind in ("step", "best"):
                for later in self._steps(kind):
                    if later > step:
                        self._store.remove(_name(kind, later))
        self._group.total(0)
        if not step:
            return None
        progress = self._load(_name("step", step))
        self._saved_step = step
        if best_lost:
            say("The best model so far is damaged. The next validation chooses a new one.")
            progress.best_step = None
            progress.best_epoch = progress.epochs
        return progress

    def _choose(self, say: Callable[[str], None]) -> tuple[int, bool]:
        """The step to resume from, or 0, and whether the best model that it refers to is lost."""
        store, without_best = self._store, []
        steps = self._group.gather(self._steps("step"))[0]
        for step in steps:
            name = _name("step", step)
            if not (damage := store.damage(name)):
                best = (store.marker(name) or {})["progress"]["best_step"]
                if best is None or not (damage := store.damage(_name("best", best))):
                    return step, False
                without_best.append(step)
                damage = f"of its best model, {damage}"
            say(f"Checkpoint {name} cannot be used: {damage}. Falling back to the one before.")
        if without_best:
            return without_best[0], True
        if has_checkpoint(store.root):
            raise UserError(
                f"Every checkpoint in {store.root} is damaged. Restore one, or start again in another run.dir."
            )
        return 0, False

    def _load(self, name: str) -> Progress:
        learner, folder, marker = self._learner, self._store.root / name, self._store.marker(name)
        assert marker is not None
        scratch = self._store.scratch / "resume"
        if not folder.is_local:  # DeepSpeed reads local files only
            for file in (folder / TAG).files():
                file.copy_to(Location.parse(scratch / TAG / file.name))
        learner.engine.load(Path(folder.path) if folder.is_local else scratch, marker["workers"], scratch)
        shutil.rmtree(scratch, ignore_errors=True)
        load_table(learner.table, folder / "table")
        if _UNTRAINED in marker["files"]:
            learner.engine.load_untrained_state(read_tensors(folder / _UNTRAINED))
        if learner.average:
            for name, weight in read_tensors(folder / _AVERAGE).items():
                learner.average.weights[name].copy_(weight)
        for name, value in marker["scalars"].items():
            learner.scalars[name].fill_(value)
        return Progress.from_json(marker["progress"])
