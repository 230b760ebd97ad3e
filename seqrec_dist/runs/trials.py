"""The trials of a search: each is a run of its own that ends at validation, and never looks at the test split."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.config.schema import Given, Settings, given_settings
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.messages import EpochEnd, Event
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.launch.task import Task
from seqrec_dist.runs.opening import evaluated_users, open_run
from seqrec_dist.tuning.space import Point


@dataclass(frozen=True)
class Trial:
    """`given` are the settings that all trials share."""

    point: Point
    given: Given
    choice: EvalSettings
    folder: RunFolder

    @property
    def _end(self) -> Location:
        return self.folder.root / "ended.json"

    def run(self, report: Callable[[int, float], None]) -> None:
        """Reports each validation, also those of an earlier attempt, so that a resumed search compares with them."""
        from seqrec_dist.launch import in_process

        def show(event: Event) -> None:
            if isinstance(event, EpochEnd) and event.record["valid"]:
                report(event.record["epoch"], max(self.curve().values()))

        curve = self.curve()
        for epoch in curve:
            report(epoch, max(value for earlier, value in curve.items() if earlier <= epoch))
        if self.ended:
            return
        self._end.remove()
        own = self.point | {"run.dir": str(self.folder.root)}
        try:
            with open_run([*self.given, *given_settings([], own)], lambda _: None) as run:
                run.start()
                task = Task("seqrec_dist.training.worker:work", replace(run.job, keeps_model=False))
                in_process.run(task, run.settings.cluster, show, stoppable=False)
        except UserError as error:
            self._end.write_json({"error": str(error)})

    def curve(self) -> dict[int, float]:
        """The validation metric by epoch."""
        lines = self.folder.history.read().splitlines() if self.folder.history.is_file() else []
        protocol, metric = self.choice.protocols[0], self.choice.metric
        return {
            record["epoch"]: record["valid"][protocol][metric] for record in map(json.loads, lines) if record["valid"]
        }

    @property
    def ended(self) -> bool:
        """One that failed has not, so that the same command tries it again once the cause is gone."""
        return self._end.is_file() and not self._end.read_json()["error"]

    def end(self) -> None:
        if not self._end.is_file():
            self._end.write_json({"error": None})
        if self.ended:
            self.folder.checkpoints.remove()

    def outcome(self) -> dict[str, Any]:
        curve, error = self.curve(), self._end.read_json()["error"]
        best = None if error or not curve else max(curve, key=curve.__getitem__)
        value = None if best is None else curve[best]
        return {"settings": self.point, "value": value, "epoch": best, "epochs": max(curve, default=0), "error": error}


def plan_trials(points: list[Point], given: Given, settings: Settings, dataset: Dataset, root: Location) -> list[Trial]:
    """A trial is named by what it trains, so it is found again when the space grows, and never taken for another."""
    own = {
        "data.path": str(dataset.folder),
        "train.refit": False,
        # Workers start in another folder, so the path is made whole.
        "train.init_from": settings.train.init_from and str(Location.parse(settings.train.init_from)),
        # All trials validate on the same users.
        "eval.max_users": settings.eval.max_users or evaluated_users(settings, dataset) or dataset.manifest.users,
    }
    shared = [*(pair for pair in given if not pair[0].startswith("data.")), *given_settings([], own)]
    training = {key: value for key, value in shared if not key.startswith(("cluster.", "checkpoint.", "data."))}
    contents = (json.dumps([dataset.manifest.fingerprint, training | point], sort_keys=True) for point in points)
    folders = [RunFolder(root / hashlib.sha256(content.encode()).hexdigest()[:12]) for content in contents]
    return [Trial(point, shared, settings.eval, folder) for point, folder in zip(points, folders, strict=True)]
