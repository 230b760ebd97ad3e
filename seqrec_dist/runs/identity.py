"""`run.json`, which binds a run to its data and settings, and the earlier run that a folder may hold."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from seqrec_dist.artifacts.folder import RunFolder, has_checkpoint
from seqrec_dist.config.given import Given
from seqrec_dist.config.recipes import read_recipe
from seqrec_dist.config.schema import Settings, Values, completed, compose, literal
from seqrec_dist.core.event_columns import Coding, read_codings
from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.data.dataset import Dataset, is_prepared
from seqrec_dist.models.adjustment import Adjustment, Likeness

FORMAT_VERSION = 2


@dataclass(frozen=True)
class RunIdentity:
    """The content of `run.json`.

    source: the digest of the log. dataset: the fingerprint of what was prepared from it.
    settings: the values that cannot change on resuming. chosen: their keys that the run filled in by itself.
    recipe: the shipped recipe that the command named. finished: the limits under which training came to its end.
    refit: the folder, within this run, whose model is served in place of this one's.
    refit_due: whether a refit is to follow the present training, and has not finished.
    codings: those of the events' types and features that the model reads.
    adjustment, likeness: those of its warm start.
    """

    source: str
    dataset: str
    settings: dict[str, Any]
    chosen: list[str]
    recipe: str | None = None
    finished: list[Any] | None = None
    refit: str | None = None
    refit_due: bool = False
    codings: dict[str, Coding] = field(default_factory=dict)
    adjustment: Adjustment | None = None
    likeness: Likeness | None = None

    @classmethod
    def read(cls, folder: RunFolder) -> Self | None:
        """None for a folder that no run has started in."""
        content = read_versioned(folder.identity, FORMAT_VERSION) if folder.identity.is_file() else {}
        if "settings" not in content:
            return None
        if content.pop("format_version") == 1:  # it kept apart what was chosen for evaluation, and chosen values twice
            resolved = content.pop("resolved")
            content["settings"] |= resolved
            content["chosen"] = [*content["chosen"], *resolved, "loss.negatives", "loss.sampling", "train.lanes"]
        content["codings"] = read_codings(content.get("codings", {}))
        content["adjustment"] = Adjustment(**content["adjustment"]) if content.get("adjustment") else None
        content["likeness"] = Likeness(**content["likeness"]) if content.get("likeness") else None
        return cls(**content)

    @property
    def is_update(self) -> bool:
        """Whether it is a warm start that chose short limits for itself, since its model knew most of the log."""
        return bool({"train.epochs", "train.patience"} & set(self.chosen))

    def write(self, folder: RunFolder) -> None:
        folder.identity.write_json({"format_version": FORMAT_VERSION} | asdict(self))


def claim(folder: RunFolder) -> None:
    """Marks the folder as a run's, before anything else is written into it."""
    folder.identity.write_json({"format_version": FORMAT_VERSION})


@dataclass(frozen=True)
class EarlierRun:
    """A run that has saved something, and so binds every later start in its folder. `settings` are its last."""

    folder: RunFolder
    identity: RunIdentity
    settings: Settings

    @classmethod
    def read(cls, folder: RunFolder) -> Self | None:
        """None unless an earlier job left something worth keeping: one that failed at once binds nobody."""
        identity = RunIdentity.read(folder)
        if identity is None or not (has_checkpoint(folder.checkpoints) or folder.model.children()):
            return None
        return cls(folder, identity, compose(stored_values(folder) | literal(identity.settings)))


def stored_values(folder: RunFolder) -> dict[str, Any]:
    """The values of a run's `config.yaml`, without those of `cluster`, which is about the machine at hand."""
    values = _moved_to(folder, read_recipe(str(folder.config)).values) if folder.config.is_file() else {}
    return {key: value for key, value in completed(values).items() if not key.startswith(("cluster.", "trust_code"))}


def in_its_run(given: Given) -> Given:
    """If the recipe is the `config.yaml` in a run, it stands for that run, wherever the run was when it was written."""
    if given.recipe.file is None:
        return given
    folder = RunFolder((file := Location.parse(given.recipe.file)).parent)
    if file != folder.config or not folder.identity.is_file():
        return given
    return replace(given, recipe=replace(given.recipe, values=_moved_to(folder, given.recipe.values)))


def _moved_to(folder: RunFolder, values: Values) -> dict[str, Any]:
    """A run's stored values, with the paths that led into the run leading into `folder`."""
    paths = {"run.dir": str(folder.root)}
    if values.get("run.dir") and values.get("data.path") == str(RunFolder(Location.parse(values["run.dir"])).data):
        paths["data.path"] = str(folder.data)
    return {**values, **literal(paths)}


def stored_dataset(folder: RunFolder, fingerprint: str) -> Dataset | None:
    """The run's dataset, if it is still whole. Runs of version 1 left a prepared one where `data.path` has it."""
    for place in filter(is_prepared, (str(folder.data), stored_values(folder).get("data.path"))):
        dataset = Dataset.open(Location.parse(str(place)))
        if dataset.is_whole(fingerprint):
            return dataset
    return None
