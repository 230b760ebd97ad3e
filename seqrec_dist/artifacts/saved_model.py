"""`model.json`: what a saved model is, where it came from, and which files hold it. Reading it needs no torch."""

import zlib
from dataclasses import asdict, dataclass, field
from typing import Self

from seqrec_dist.core.event_columns import Codings, read_codings, type_name, types_of
from seqrec_dist.core.options import values_before
from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.data.catalog import Catalog
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.data.items.content import ItemFacts, ItemFiles
from seqrec_dist.data.seen import Exclusion
from seqrec_dist.errors import UserError
from seqrec_dist.models.adjustment import Adjustment, Likeness
from seqrec_dist.models.settings import ModelSettings

FORMAT_VERSION = 2
INDEX = "model.json"
DENSE = "dense.safetensors"
ITEMS = "items.parquet"
TRAINED = "trained.parquet"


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
    train_until: int | None
    exclude_seen: bool
    exclude_types: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, dataset: Dataset, step: int, exclusion: Exclusion) -> Self:
        manifest, excluded = dataset.manifest, (exclusion.everything, list(exclusion.types))
        return cls(step, manifest.fingerprint, manifest.settings["split"], manifest.train_until, *excluded)


@dataclass(frozen=True)
class SavedModel:
    """The content of `model.json` in `folder`.

    checksums: the CRC-32 of each file of weights. Format version 1 has none.
    subfolder: where the files lie while they replace those of an earlier model.
    codings: those of the events' types and features that it reads.
    adjustment: what was fitted for it, if anything. adjusted: whether its scores have that, or only its refit's will.
    counted_until: if the items' columns count events that it has not trained on, the time of the last.
    item_facts, likeness: of its table of items, and how their content is scored.
    """

    folder: Location
    model: ModelSettings
    items: int
    origin: Origin
    table: list[TableFile]
    checksums: dict[str, int] = field(default_factory=dict)
    subfolder: str | None = None
    codings: Codings = field(default_factory=dict)
    adjustment: Adjustment | None = None
    adjusted: bool = False
    counted_until: int | None = None
    item_facts: ItemFacts | None = None
    likeness: Likeness | None = None

    @classmethod
    def open(cls, folder: Location) -> Self:
        if not (folder / INDEX).is_file():
            raise UserError(f"There is no model in {folder}. A run has one when its training has ended.")
        index = read_versioned(folder / INDEX, FORMAT_VERSION)
        try:
            del index["format_version"]
            index["table"] = [TableFile(**file) for file in index["table"]]
            index["model"] = ModelSettings(**values_before(ModelSettings) | index["model"])
            index["origin"].pop("ties", None)  # version 1 had it
            index["origin"] = Origin(**index["origin"])
            index["codings"] = read_codings(index.get("codings", {}))
            index["adjustment"] = Adjustment(**index["adjustment"]) if index.get("adjustment") else None
            index["item_facts"] = ItemFacts.from_json(index.get("item_facts"))
            index["likeness"] = Likeness(**index["likeness"]) if index.get("likeness") else None
            return cls(folder, **index)
        except (AttributeError, KeyError, TypeError) as error:
            raise _damaged(folder / INDEX, folder) from error

    def commit(self) -> None:
        content = {key: value for key, value in asdict(self).items() if key != "folder"}
        (self.folder / INDEX).write_json({"format_version": FORMAT_VERSION} | content)

    @property
    def is_version_1(self) -> bool:
        """Whether the model has neither checksums nor a record of the events that it trained on."""
        return not self.checksums

    @property
    def types(self) -> list[str]:
        """The event types that the model reads or excludes by."""
        return list(dict.fromkeys([*types_of(self.codings), *map(type_name, self.origin.exclude_types)]))

    def file(self, name: str) -> Location:
        return (self.folder / self.subfolder if self.subfolder else self.folder) / name

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.file(ITEMS), self.items)

    @property
    def item_files(self) -> ItemFiles | None:
        return ItemFiles(self.file(ITEMS).parent, self.item_facts) if self.item_facts else None

    @property
    def reads_content(self) -> bool:
        return bool(self.item_facts and self.item_facts.width)

    def read(self, name: str) -> bytes:
        """A file of weights. One that is damaged, or that belongs to a model which was saved since, is refused."""
        try:
            content = self.file(name).read()
        except FileNotFoundError:
            content = None
        if content is not None and zlib.crc32(content) == self.checksums.get(name):
            return content
        if self.open(self.folder) != self:
            raise UserError(f"The model in {self.folder} was replaced while it was read. Try again.")
        if content is None or not self.is_version_1:
            raise _damaged(self.file(name), self.folder)
        return content


def _damaged(file: Location, folder: Location) -> UserError:
    return UserError(
        f"{file} is damaged or missing. Restore it, or remove {folder}, which training the run again then writes anew."
    )
