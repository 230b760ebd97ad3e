"""Opens a finished run for the verbs that use its model: its settings, its model, and the histories to read."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, Self, TypeVar

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.saved_model import INDEX, SavedModel
from seqrec_dist.config.checks import check
from seqrec_dist.config.given import Given
from seqrec_dist.config.schema import Settings, Values, compose, entry_of
from seqrec_dist.core.imports import refuse_untrusted
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset, is_prepared
from seqrec_dist.data.settings import PATHS, SPLIT_KEYS, DataSettings, Tables
from seqrec_dist.errors import UserError
from seqrec_dist.launch.ray_connection import cluster_is_running
from seqrec_dist.report.summary import describe_model
from seqrec_dist.runs.identity import RunIdentity, in_its_run, stored_dataset, stored_values
from seqrec_dist.runs.outputs import files_of_run, refuse_inputs

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class FinishedRun:
    """A run whose model is to be used.

    `other_log` tells whether the user named a log, and `other_data` whether they did that or asked for another reading.
    A newer catalog is at `items_path` or in `items_table`.
    """

    folder: RunFolder
    settings: Settings
    table: Any
    other_data: bool
    other_log: bool
    recipe_file: str | None
    items_path: str | None = None
    items_table: Any = None

    @classmethod
    def open(cls, given: Given, table: Any) -> Self:
        """The run's own settings are the defaults, but for `cluster`, which is about the machine at hand."""
        if (place := compose(in_its_run(given).values).run.dir) is None:
            raise UserError("Say which run to use, with run.dir=FOLDER.")
        folder = RunFolder(Location.parse(place))
        if not folder.config.is_file():
            raise UserError(f"{folder.root} is not a run: it has no config.yaml.")
        # A catalog is for the model, and has no part in how a log is read.
        stated, own, tables = dict(given.stated), stored_values(folder), Tables.of(table)
        items = compose(stated).data.items if "data.items" in stated else None
        stated.pop("data.items", None)
        own |= dict.fromkeys(("data.items", "data.item_key", "data.item_features"))
        table = tables.log if tables.valid is None and tables.test is None else replace(tables, items=None)
        own |= _displaced(stated, own, table)
        settings = compose(own | stated)
        check(settings)
        reading = sorted(key for key in stated if key.startswith("data.") and key != "data.path")
        if reading and is_prepared(settings.data.path):
            raise UserError(f"{settings.data.path} is prepared already. For {reading[0]}, give a raw log as data.path.")
        other_log = table is not None or "data.path" in stated
        return cls(
            folder, settings, table, other_log or bool(reading), other_log, given.recipe.file, items, tables.items
        )

    def served_model(self) -> SavedModel:
        return trusted(served_model(self.folder.root), self.settings.trust_code)

    def output(self, text: str) -> Location:
        """The place that `out` names. Any that the command, the run or a compared run depends on is refused."""
        out, settings = Location.lasting("out", text), self.settings
        runs = [self.folder, *([RunFolder(Location.parse(settings.compare))] if settings.compare else [])]
        of_runs = [stored_values(run).get(f"data.{key}") for run in runs for key in PATHS]
        of_runs += [place for run in runs for place in files_of_run(run)]
        inputs = [*settings.data.paths, self.items_path, settings.allow, settings.deny, self.recipe_file, *of_runs]
        refuse_inputs(out, inputs, self.folder)
        return out

    def output_file(self, text: str) -> Location:
        """Like `output`, for a single file."""
        if (out := self.output(text)).is_folder():
            raise UserError(f"out={text} is a folder. Name a file.")
        return out

    @contextmanager
    def dataset(self, whole: bool, say: Callable[[str], None]) -> Iterator[Dataset]:
        """The run's dataset, or the log that was asked for. With `whole`, no event or user is set aside."""
        from seqrec_dist.data.build.builder import prepare_log
        from seqrec_dist.data.logs.source import find_sources
        from seqrec_dist.launch.partitions import run_tasks
        from seqrec_dist.runs.data import unsplit_dataset

        data, prepared = self.settings.data, self._prepared()
        if prepared and not (whole and prepared.manifest.drops_events(min_events=1)):
            yield prepared
            return
        with ExitStack() as cleanup:
            if cluster_is_running():  # its workers see the run, and not this machine's disk
                scratch = self.folder.root / f".scratch-{uuid.uuid4().hex}"
                cleanup.callback(scratch.remove)
            else:
                scratch = Location.parse(cleanup.enter_context(TemporaryDirectory(prefix="seqrec-")))
            if prepared:
                yield unsplit_dataset(prepared, 1, data.path, scratch, say)
            else:
                data = self._histories_alone(data) if whole else data
                known_item = own.manifest.columns["item"] if (own := self._own_dataset()) else None
                known_ids = saved.catalog.ids() if not whole and (saved := self.served_model()).reads_content else None
                source = find_sources(data, self.table, say)
                yield prepare_log(source, data, scratch, run_tasks, say, known_item, known_ids)

    def _histories_alone(self, data: DataSettings) -> DataSettings:
        """The same reading of a log, with nothing held out and no targets, which a few histories may well lack."""
        data = replace(data.unsplit(min_events=1), targets=None, type_weights={}, weight=None)
        return replace(data, valid_path=None, test_path=None) if self.other_log else data

    def _own_dataset(self) -> Dataset | None:
        identity = RunIdentity.read(self.folder)
        return stored_dataset(self.folder, identity.dataset) if identity else None

    def _prepared(self) -> Dataset | None:
        """The dataset to read, unless a raw log was asked for."""
        if self.other_data:
            path = self.settings.data.path
            return Dataset.open(Location.parse(str(path))) if self.table is None and is_prepared(path) else None
        if dataset := self._own_dataset():
            return dataset
        raise UserError(
            f"The dataset that {self.folder.root} was trained on is gone, or was prepared anew. "
            "Give the histories to use as data.path."
        )


def _displaced(stated: Values, own: Values, table: Any) -> dict[str, Any]:
    """Defaults in place of those of the run's `own` values that would clash with what the user has `stated`."""
    keys = [] if Tables.of(table).log is None else ["data.path"]
    if isinstance(table, Tables) or {"data.split", "data.valid_path", "data.test_path"} & stated.keys():
        keys += SPLIT_KEYS
    elif "data.cut" in stated:  # the run's validation period was placed for its own cut
        keys += ["data.valid_cut"]
    if own.get("eval.targets") == "first" and {*SPLIT_KEYS, "data.path"} & {*keys, *stated}:
        keys += ["eval.targets"]
    if stated.get("eval.targets", "all") != "all" and not own["eval.metric"].startswith(("hr", "ndcg", "mrr")):
        keys += ["eval.metric"]
    defaults = {key: entry_of(key).default for key in keys}
    if "eval.exclude_types" in stated:
        return defaults | {"eval.exclude_seen": False}
    return defaults | ({"eval.exclude_types": []} if "eval.exclude_seen" in stated else {})


def with_current(find: Callable[[], T], use: Callable[[T], R]) -> R:
    """`use(find())`, for models whose run may be training on. If one is replaced meanwhile, its successor is used."""
    found = find()
    while True:
        try:
            return use(found)
        except (UserError, OSError):
            if (successor := find()) == found:
                raise
            found = successor


def served_model(place: Location) -> SavedModel:
    """The model that gives a run's lists: its last finished refit, or else the one that validation chose.

    `place` is a run or a model's folder.
    """
    if (place / INDEX).is_file():
        return SavedModel.open(place)

    def folder() -> Location:
        identity = RunIdentity.read(RunFolder(place))
        return place / identity.refit if identity and identity.refit else place

    return with_current(folder, validated_model)


def validated_model(run: Location) -> SavedModel:
    """The model that validation chose, which has not trained on the run's held-out events."""
    return SavedModel.open(RunFolder(run).model)


def trusted(saved: SavedModel, trust_code: bool) -> SavedModel:
    refuse_untrusted("model.name", saved.model.name, trust_code)
    return saved


def describe_served(place: Location, saved: SavedModel) -> str:
    """What the `served_model` of a place has learned from, and whether a refit is still to replace it."""
    identity = RunIdentity.read(RunFolder(place))
    unfinished = f"\nThe run's latest refit is unfinished. To finish it: seqrec train run.dir={place}"
    return describe_model(saved) + (unfinished if identity and identity.refit_due else "")
