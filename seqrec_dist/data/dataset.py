"""A prepared dataset: its manifest, its items, and its users' histories by row number."""

from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqrec_dist.core.event_columns import TIMES, TYPES, WEIGHTS, Coding, read_codings, types_of
from seqrec_dist.core.options import values_before
from seqrec_dist.core.ragged import Ints, Ragged, offsets_of, ranges
from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.data.catalog import Catalog
from seqrec_dist.data.items.content import ItemFacts, ItemFiles
from seqrec_dist.data.parquet import open_parquet
from seqrec_dist.data.repeats import RepeatCounts, Repeats, count_repeats
from seqrec_dist.data.settings import DataSettings, reading_settings
from seqrec_dist.data.type_returns import Returns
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
    `new` users have no event before their held-out period.
    """

    file: str
    users: int
    events: int
    group_rows: int
    splits: list[Split]
    new: bool = False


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
    new_targets: int  # targets in the test period whose item is not in the catalog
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
    repeats: Repeats | None = None  # version 1 lacks this and all that follow
    # All of the log's events as they were read, unless the parts give them back.
    events_file: str | None = None
    own_times: bool = False  # whether events of the same user, item, time and type are one
    valid_cut: int | None = None
    valid_period: bool = False  # whether a period validates, and not each user's last target before the test
    span: list[int] | None = None  # the first and the last time before the test period
    train_users: int | None = None
    train_targets: int | None = None
    mean_weight: float = 1.0  # of those targets
    codings: dict[str, Coding] = field(default_factory=dict)
    returns: dict[str, Returns] = field(default_factory=dict)  # by event type
    item_facts: ItemFacts | None = None
    format_version: int = FORMAT_VERSION

    @property
    def has_periods(self) -> bool:
        """Whether a cut or the user's own files split the log."""
        return self.settings["split"] in ("time", "files")

    @property
    def holds_out(self) -> bool:
        """Whether the split keeps any event from training."""
        return self.has_periods or self.train_events < self.events

    @property
    def train_positions(self) -> int:
        """The training events that follow another, be they targets or not."""
        return self.train_events - (self.train_users or self.users)

    @property
    def logged_items(self) -> int:
        """The number of items that the log has. Those that only `data.items` has follow them."""
        return self.item_facts.logged if self.item_facts else self.items

    @property
    def types(self) -> list[str]:
        return types_of(self.codings)

    @property
    def event_columns(self) -> list[str]:
        """The columns that each stored event has besides its item."""
        weighted = TYPES in self.codings or "weight" in self.columns
        return [TIMES] * (self.train_until is not None) + [WEIGHTS] * weighted + list(self.codings)

    @property
    def files(self) -> list[str]:
        of_items = (
            [f"{self.items_file.partition('/')[0]}/{name}" for name in self.item_facts.files] if self.item_facts else []
        )
        return [self.items_file, *of_items, *(part.file for part in self.parts), *filter(None, [self.events_file])]

    def drops_events(self, min_events: int) -> bool:
        """Whether the parts lack events of the log that a k-core of `min_events` keeps."""
        return self.has_periods or (min_events < self.settings["min_events"] and BELOW_CORE in self.dropped)

    def parts_of(self, split: Split | None) -> list[Part]:
        """The files of a split's users, the new ones last.

        For no split, every user with an event before the test period, once: periods store some a second time.
        """
        if split is None:
            return [part for part in self.parts if part.splits != ["test"] or not self.has_periods]
        return sorted((part for part in self.parts if split in part.splits), key=lambda part: part.new)

    def users_in(self, split: Split, new_too: bool = True) -> int:
        """The number of users who have a target in this split, with or without those who have no earlier event."""
        return sum(part.users for part in self.parts_of(split) if new_too or not part.new)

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
            content["codings"] = read_codings(content.get("codings", {}))
            content["item_facts"] = ItemFacts.from_json(content.get("item_facts"))
            content["returns"] = {name: Returns(**found) for name, found in content.get("returns", {}).items()}
            # A setting that was added since must not make the dataset look as if it was prepared differently.
            content["settings"] = reading_settings(DataSettings(**values_before(DataSettings))) | content["settings"]
            return cls(folder, Manifest(**content))
        except (KeyError, TypeError) as error:
            raise UserError(f"{folder / MANIFEST} is not a prepared dataset's manifest ({error}).") from error

    @property
    def catalog(self) -> Catalog:
        return Catalog(self.folder / self.manifest.items_file, self.manifest.items)

    @property
    def item_files(self) -> ItemFiles | None:
        return ItemFiles(self.catalog.file.parent, facts) if (facts := self.manifest.item_facts) else None

    def with_repeats(self) -> Self:
        """The same dataset, with `manifest.repeats` counted if it lacks them."""
        if self.manifest.repeats:
            return self
        counts = sum((count_repeats(stored.items) for stored in Reader(self, None).scan()), RepeatCounts())
        return replace(self, manifest=replace(self.manifest, repeats=Repeats.of(counts)))

    def with_span(self) -> Self:
        """The same dataset, with `manifest.span` found if it has times and lacks that."""
        if self.manifest.span or self.manifest.train_until is None:
            return self
        times = (stored.items.columns[TIMES] for stored in Reader(self, None).scan())
        firsts, lasts = zip(*((int(some.min()), int(some.max())) for some in times), strict=True)
        return replace(self, manifest=replace(self.manifest, span=[min(firsts), max(lasts)]))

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
    """Some users' items in time order. The first `train_events` train, and those up to `test_start` validate.

    An item that is new in the test period has a negative number. Without a `test_start`, the validation target is the
    event after the training ones and the test target is the last, for users who have those.
    """

    items: Ragged
    train_events: Ints
    user_ids: pa.Array | None = None
    test_start: Ints | None = None

    def period(self, split: Split) -> tuple[Ints, Ints]:
        """Where each user's validation or test events start and stop in their history."""
        lengths = self.items.lengths
        if self.test_start is None:
            return (self.train_events, self.train_events + 1) if split == "valid" else (lengths - 1, lengths)
        return (self.train_events, self.test_start) if split == "valid" else (self.test_start, lengths)

    def targets(self, starts: Ints, stops: Ints) -> Ragged:
        """The places in the flat events of each user's targets from `starts` to `stops`. A first event is none."""
        starts = np.minimum(starts.clip(1), stops)
        places = Ragged(ranges(self.items.offsets[:-1] + starts, stops - starts), offsets_of(stops - starts))
        weights = self.items.columns.get(WEIGHTS)
        return places if weights is None else places.where(weights[places.values] > 0)


def _histories(rows: pa.RecordBatch, per_unit: int) -> Histories:
    """Stored users, with their times in units of so many nanoseconds."""
    lists = {name: rows[name].values.to_numpy() for name in rows.column_names if pa.types.is_list(rows[name].type)}
    if TIMES in lists:
        lists[TIMES] = lists[TIMES] // per_unit
    items = Ragged(lists.pop("items"), rows["items"].offsets.to_numpy().astype(np.int64), lists)
    ids = rows["user_id"] if "user_id" in rows.column_names else None
    test_start = rows["test_start"].to_numpy().astype(np.int64) if "test_start" in rows.column_names else None
    return Histories(items, rows["train_events"].to_numpy().astype(np.int64), ids, test_start)


class Reader:
    """Reads the users who have a target in one split, or all with their ids. They are numbered from 0, part by part."""

    def __init__(self, dataset: Dataset, split: Split | None, columns: Collection[str] = ()) -> None:
        """Items come with those of the event `columns` that the dataset has. Times are in seconds."""
        self._event_columns = [name for name in dataset.manifest.event_columns if name in columns]
        self._columns = [*self._event_columns, "items", "train_events", "test_start", *([] if split else ["user_id"])]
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
            columns = dict.fromkeys(self._event_columns, nothing)
            return Histories(Ragged(nothing, offsets_of(nothing), columns), nothing)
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
        """All users in order, some at a time, with their ids and all columns. Times are in nanoseconds."""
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
                present = [name for name in self._columns if name in file.schema_arrow.names]
                table = file.read_row_groups(numbers, present, use_threads=False)
            (rows,) = table.combine_chunks().to_batches()
            sizes = self.group_starts[wanted + 1] - self.group_starts[wanted]
            for group, start, size in zip(wanted.tolist(), offsets_of(sizes).tolist(), sizes.tolist(), strict=False):
                # A copy, since a slice would keep every group of this read in memory.
                self._held[group] = pa.concat_batches([rows.slice(start, size)])
