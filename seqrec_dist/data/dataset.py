"""A prepared dataset: its manifest, its items, and its users' histories by row number."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqrec_dist.core.options import values_before
from seqrec_dist.core.ragged import Ints, Ragged, offsets_of
from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.data.catalog import Catalog
from seqrec_dist.data.parquet import open_parquet
from seqrec_dist.data.repeats import RepeatCounts, Repeats, count_repeats
from seqrec_dist.data.settings import DataSettings, reading_settings
from seqrec_dist.errors import UserError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
# Two of the reasons in `Manifest.dropped`.
BELOW_CORE = "a user or item below data.min_events"
REPEATED = "repeating a user, item and time"
Split = Literal["train", "valid", "test"]
# The splits that do not train, with their names in messages.
HELD_OUT: dict[Split, str] = {"valid": "validation", "test": "test"}
# For a split, whether a model has trained on each user's target. A split that is left out has no such target.
KnownTargets = dict[Split, NDArray[np.bool_]]


@dataclass(frozen=True)
class Part:
    """A Parquet file of users, all of whom have targets in exactly these `splits`.

    Keeping such users apart means that training never reads, or spends a step on, a user with no target.
    """

    file: str
    users: int
    events: int
    group_rows: int
    splits: list[Split]


@dataclass(frozen=True)
class Manifest:
    users: int
    items: int
    events: int
    train_events: int
    median_length: int
    longest: int
    repeat_share: float  # of training events, those whose item the user had before
    tied_share: float  # of events, those at the same time as the user's previous one
    new_targets: int  # test targets that are UNKNOWN_ITEM
    cut: int | None  # this and the next are in nanoseconds
    train_until: int | None
    ties: str
    dropped: dict[str, int]
    columns: dict[str, str | None]
    source: str  # digest of the log's bytes
    settings: dict[str, Any]
    fingerprint: str  # digest of the files below
    items_file: str
    parts: list[Part]
    repeats: Repeats | None = None  # version 1 lacks this and the next two
    # All of the log's events, where a time cut or the k-core leaves some out of the parts.
    events_file: str | None = None
    own_times: bool = False  # whether events of the same user, item and time are one
    format_version: int = FORMAT_VERSION

    @property
    def holds_out(self) -> bool:
        """Whether the split keeps any event from training."""
        return self.cut is not None or self.train_events < self.events

    @property
    def files(self) -> list[str]:
        return [self.items_file, *(part.file for part in self.parts), *filter(None, [self.events_file])]

    def drops_events(self, min_events: int) -> bool:
        """Whether the parts lack events of the log that a k-core of `min_events` keeps."""
        return self.cut is not None or (min_events < self.settings["min_events"] and BELOW_CORE in self.dropped)

    def parts_of(self, split: Split | None) -> list[Part]:
        """The files of a split's users. For no split, every user once: a time cut stores some a second time."""
        if split is None:
            return [part for part in self.parts if part.splits != ["test"]]
        return [part for part in self.parts if split in part.splits]

    def users_in(self, split: Split) -> int:
        """The number of users who have a target in this split."""
        return sum(part.users for part in self.parts_of(split))

    def write(self, folder: Location) -> None:
        (folder / MANIFEST).write_json({"format_version": self.format_version} | asdict(self))


@dataclass(frozen=True)
class Dataset:
    folder: Location
    manifest: Manifest

    @classmethod
    def open(cls, folder: Location) -> Self:
        content = read_versioned(folder / MANIFEST, FORMAT_VERSION)
        try:
            content["parts"] = [Part(**part) for part in content["parts"]]
            content["repeats"] = Repeats(**content["repeats"]) if content.get("repeats") else None
            # A setting that was added since must not make the dataset look as if it was prepared differently.
            content["settings"] = reading_settings(DataSettings(**values_before(DataSettings))) | content["settings"]
            return cls(folder, Manifest(**content))
        except (KeyError, TypeError) as error:
            raise UserError(f"{folder / MANIFEST} is not a prepared dataset's manifest ({error}).") from error

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.folder / self.manifest.items_file, self.manifest.items)

    def with_repeats(self) -> Self:
        """The same dataset, with `manifest.repeats` counted if it lacks them."""
        if self.manifest.repeats:
            return self
        counts = sum((count_repeats(stored.items) for stored in Reader(self, None).scan()), RepeatCounts())
        return replace(self, manifest=replace(self.manifest, repeats=Repeats.of(counts)))

    def is_whole(self, fingerprint: str) -> bool:
        """Whether this is the dataset with that fingerprint, and has all its files."""
        return self.manifest.fingerprint == fingerprint and not self.missing_files()

    def missing_files(self) -> list[Location]:
        present = set(self.catalog.file.parent.files())
        return [self.folder / name for name in self.manifest.files if self.folder / name not in present]


def is_prepared(path: str | None) -> bool:
    return path is not None and (Location.parse(path) / MANIFEST).is_file()


@dataclass(frozen=True)
class Histories:
    """Some users' items in time order. The first `train_events` train.

    The next is the validation target and the last is the test target, for users who have those.
    """

    items: Ragged
    train_events: Ints
    user_ids: pa.Array | None = None

    def target_places(self, split: Split) -> Ints:
        """The place of each user's validation or test target in their history."""
        return self.train_events if split == "valid" else self.items.lengths - 1


def _histories(rows: pa.RecordBatch, per_unit: int) -> Histories:
    """Stored users, with their times in units of so many nanoseconds."""
    times = rows["times"].values.to_numpy() // per_unit if "times" in rows.column_names else None
    items = Ragged(rows["items"].values.to_numpy(), rows["items"].offsets.to_numpy().astype(np.int64), times)
    ids = rows["user_id"] if "user_id" in rows.column_names else None
    return Histories(items, rows["train_events"].to_numpy().astype(np.int64), ids)


class Reader:
    """Reads the users who have a target in one split, or all with their ids. They are numbered from 0, part by part."""

    def __init__(self, dataset: Dataset, split: Split | None, times: bool = False) -> None:
        """With `times`, items come with their times in seconds, if the log has any."""
        self._columns = ["items", "train_events", *([] if split else ["user_id"])]
        self._columns += ["times"] if times and dataset.manifest.train_until is not None else []
        self._folder = dataset.folder
        self.parts = dataset.manifest.parts_of(split)
        sizes = [np.diff([*range(0, part.users, part.group_rows), part.users]) for part in self.parts]
        self._first_groups = offsets_of(np.array([len(part) for part in sizes], np.int64))
        # The number of the first user in each row group, and after them the total.
        self.group_starts = offsets_of(np.concatenate([np.zeros(0, np.int64), *sizes]))
        self._held: dict[int, pa.RecordBatch] = {}

    def __len__(self) -> int:
        return int(self.group_starts[-1])

    def take(self, users: Ints) -> Histories:
        """These users, in this order. Row groups that the previous call read are not read again."""
        if not len(users):
            nothing = np.zeros(0, np.int64)
            return Histories(Ragged(nothing, offsets_of(nothing)), nothing)
        groups, which = np.unique(np.searchsorted(self.group_starts, users, side="right") - 1, return_inverse=True)
        self._held = {group: self._held[group] for group in groups.tolist() if group in self._held}
        self._read(np.setdiff1d(groups, list(self._held)))

        starts = self.group_starts[groups]
        rows = users + (offsets_of(self.group_starts[groups + 1] - starts)[:-1] - starts)[which]
        taken = pa.concat_batches([self._held[group] for group in groups.tolist()]).take(rows)
        return _histories(taken, per_unit=10**9)

    def train_events(self) -> Iterator[Ints]:
        """Each user's number of training events, a part at a time."""
        for part in self.parts:
            with open_parquet(self._folder / part.file) as file:
                column = file.read(["train_events"]).column(0)
            yield column.to_numpy()

    def scan(self) -> Iterator[Histories]:
        """All users in order, some at a time, with their ids and, if the log has any, their times in nanoseconds."""
        for part in self.parts:
            with open_parquet(self._folder / part.file) as file:
                for rows in file.iter_batches(16 * part.group_rows):
                    yield _histories(rows, per_unit=1)

    def _read(self, groups: Ints) -> None:
        part_of = np.searchsorted(self._first_groups, groups, side="right") - 1
        for part in np.unique(part_of).tolist():
            wanted = groups[part_of == part]
            with open_parquet(self._folder / self.parts[part].file) as file:
                numbers = (wanted - self._first_groups[part]).tolist()
                table = file.read_row_groups(numbers, self._columns, use_threads=False)
            (rows,) = table.combine_chunks().to_batches()
            sizes = self.group_starts[wanted + 1] - self.group_starts[wanted]
            for group, start, size in zip(wanted.tolist(), offsets_of(sizes).tolist(), sizes.tolist(), strict=False):
                # A copy, since a slice would keep every group of this read in memory.
                self._held[group] = pa.concat_batches([rows.slice(start, size)])
