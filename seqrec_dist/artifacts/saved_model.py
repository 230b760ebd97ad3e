"""`model.json`: what a saved model is, where it came from, and which files hold it. Reading it needs no torch."""

from dataclasses import asdict, dataclass
from typing import Self

from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.data.catalog import Catalog
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.errors import UserError
from seqrec_dist.models.settings import ModelSettings

FORMAT_VERSION = 1
INDEX = "model.json"
DENSE = "dense.safetensors"
ITEMS = "items.parquet"


@dataclass(frozen=True)
class TableFile:
    file: str
    start: int
    stop: int


@dataclass(frozen=True)
class Origin:
    """`dataset` is a fingerprint, and `train_until` the time of the last training event, in nanoseconds."""

    step: int
    dataset: str
    split: str
    ties: str
    train_until: int | None
    exclude_seen: bool

    @classmethod
    def of(cls, dataset: Dataset, step: int, exclude_seen: bool | None) -> Self:
        manifest = dataset.manifest
        split, ties = manifest.settings["split"], manifest.ties
        return cls(step, manifest.fingerprint, split, ties, manifest.train_until, bool(exclude_seen))


@dataclass(frozen=True)
class SavedModel:
    folder: Location
    model: ModelSettings
    items: int
    origin: Origin
    table: list[TableFile]

    @classmethod
    def open(cls, folder: Location) -> Self:
        if not (folder / INDEX).is_file():
            raise UserError(f"There is no model in {folder}. A run has one when its training has ended.")
        index = read_versioned(folder / INDEX, FORMAT_VERSION)
        files = [TableFile(**file) for file in index["table"]]
        return cls(folder, ModelSettings(**index["model"]), index["items"], Origin(**index["origin"]), files)

    def commit(self) -> None:
        content = {key: value for key, value in asdict(self).items() if key != "folder"}
        (self.folder / INDEX).write_json({"format_version": FORMAT_VERSION} | content)

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.folder / ITEMS, self.items)

    def refuse_known_targets(self, dataset: Dataset) -> None:
        """A model that has trained on a dataset's test events would be flattered by its metrics."""
        manifest, origin = dataset.manifest, self.origin
        if manifest.fingerprint == origin.dataset or not dataset.users("test"):
            return
        if manifest.cut is None and manifest.ties != origin.ties and manifest.tied_share:
            raise UserError(
                f"The model in {self.folder} saw events of equal time in another order, and may have trained on "
                f"these test targets. Set data.ties={origin.ties}."
            )
        if manifest.cut is None and origin.split == "none":
            problem = "was trained on all of its log, and so on the last event of each user who has none newer"
        elif manifest.cut is not None and origin.train_until is not None and manifest.cut <= origin.train_until:
            problem = "was trained on events after data.cut"
        else:
            return
        raise UserError(
            f"The model in {self.folder} {problem}, so these test metrics would not be honest. "
            "Use data.split=time with a data.cut after its last event, or train with data.split=none."
        )
