"""`model.json`: what a saved model is, where it came from, and which files hold it. Reading it needs no torch."""

from dataclasses import asdict, dataclass
from typing import Self

from seqrec_dist.core.options import values_before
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
    """What a model was trained on.

    `dataset` is a fingerprint, and `train_until` the time of the last training event, in nanoseconds.
    """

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
        model = ModelSettings(**values_before(ModelSettings) | index["model"])
        return cls(folder, model, index["items"], Origin(**index["origin"]), files)

    def commit(self) -> None:
        content = {key: value for key, value in asdict(self).items() if key != "folder"}
        (self.folder / INDEX).write_json({"format_version": FORMAT_VERSION} | content)

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.folder / ITEMS, self.items)
