"""The trials of a search: each is a run of its own that ends at validation, and never looks at the test split."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.config.given import Given
from seqrec_dist.config.recipes import Recipe
from seqrec_dist.config.schema import Settings, Values, literal
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.messages import EpochEnd, Event
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.launch.task import Task
from seqrec_dist.runs.identity import RunIdentity
from seqrec_dist.runs.opening import open_run
from seqrec_dist.tuning.space import Point


@dataclass(frozen=True)
class Outcome:
    """A trial's entry in `search.json`: its best validation `value`, at which `epoch`, and the `epochs` trained."""

    settings: Point
    value: float | None
    epoch: int | None
    epochs: int
    error: str | None

    def __str__(self) -> str:
        point = " ".join(f"{key}={value}" for key, value in self.settings.items())
        if self.value is None:
            return f"{point}: failed. {self.error}"
        return f"{point}: {self.value:.4f} at epoch {self.epoch} of {self.epochs}"


@dataclass(frozen=True)
class Trial:
    """One point of a search, as a run.

    `shared` are the values that all trials have in common, and `evaluation` says what they are compared by.
    """

    point: Point
    shared: Values
    evaluation: EvalSettings
    folder: RunFolder

    @property
    def _end(self) -> Location:
        return self.folder.root / "ended.json"

    def run(self, report: Callable[[int, float], None]) -> None:
        """Reports each validation, also those of an earlier attempt, so that a resumed search compares with them."""
        from seqrec_dist.launch import in_process

        def show(event: Event) -> None:
            if isinstance(event, EpochEnd) and event.record.valid:
                report(event.record.epoch, max(self.curve().values()))

        curve = self.curve()
        for epoch in curve:
            report(epoch, max(value for earlier, value in curve.items() if earlier <= epoch))
        if self.ended:
            return
        self._end.remove()
        # The search has checked these values, but the trial's own files get no more trust than the user gave.
        values = {**self.shared, **literal(self.point)}
        stated = {key: values[key] for key in ("model.name", "loss.name", "trust_code") if key in values}
        given = Given(Recipe(values, from_run=True), stated).with_values({"run.dir": str(self.folder.root)})
        try:
            with open_run(given, lambda _: None, purpose="trial") as run:
                run.start()
                task = Task("seqrec_dist.training.worker:work", run.job)
                in_process.run(task, run.settings.cluster, show, stoppable=False)
        except UserError as error:
            self._end.write_json({"error": str(error)})

    def curve(self) -> dict[int, float]:
        """The validation metric by epoch."""
        protocol, metric = self.evaluation.protocols[0], self.evaluation.metric
        return {record.epoch: record.valid[protocol][metric] for record in self.folder.read_history() if record.valid}

    @property
    def ended(self) -> bool:
        """Whether the trial ran to its end or was stopped. One that failed has not ended, and is tried again."""
        return self._end.is_file() and not self._end.read_json()["error"]

    def end(self) -> None:
        if not self._end.is_file():
            self._end.write_json({"error": None})
        if self.ended:
            self.folder.checkpoints.remove()
            self.folder.trained.remove()

    def outcome(self) -> Outcome:
        curve, error = self.curve(), self._end.read_json()["error"]
        best = None if error or not curve else max(curve, key=curve.__getitem__)
        value = None if best is None else curve[best]
        return Outcome(self.point, value, best, max(curve, default=0), error)


def plan_trials(points: list[Point], given: Values, first: Settings, dataset: Dataset, root: Location) -> list[Trial]:
    """A trial for each point.

    A trial is named by what it trains, so it is found again when the space grows, and never taken for another.

    `first` are the resolved settings of the first point.
    """
    own = {
        "data.path": str(dataset.folder),
        "train.refit": False,
        # Workers start in another folder, so the path is made whole.
        "train.init_from": first.train.init_from and str(Location.parse(first.train.init_from)),
        # All trials validate on the same users.
        "eval.max_users": given.get("eval.max_users")
        or _earlier_sample(root, dataset)
        or first.eval.max_users
        or dataset.manifest.users,
    }
    shared = {key: value for key, value in given.items() if not key.startswith("data.")} | literal(own)
    unrelated = ("cluster.", "checkpoint.", "data.", "trust_code")
    training = {key: value for key, value in shared.items() if not key.startswith(unrelated)}
    contents = (json.dumps([dataset.manifest.fingerprint, training | point], sort_keys=True) for point in points)
    folders = [RunFolder(root / hashlib.sha256(content.encode()).hexdigest()[:12]) for content in contents]
    return [Trial(point, shared, first.eval, folder) for point, folder in zip(points, folders, strict=True)]


def _earlier_sample(root: Location, dataset: Dataset) -> int | None:
    """The most users that an earlier trial on this dataset validated on. A changed default must not rename trials."""
    identities = (RunIdentity.read(RunFolder(folder)) for folder in root.children())
    same_data = [identity for identity in identities if identity and identity.dataset == dataset.manifest.fingerprint]
    return max((identity.settings["eval.max_users"] for identity in same_data), default=None)
