"""Finds the files of a raw log and identifies their content."""

import fnmatch
import glob
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.core.storage import Location
from seqrec_dist.data.logs import benchmarks
from seqrec_dist.data.logs.table_formats import DELTA_LOG, find_delta_table, write_live_rows
from seqrec_dist.data.settings import DataSettings, Tables
from seqrec_dist.data.synthetic import synthetic_log
from seqrec_dist.errors import UserError

# What Spark, Petastorm, Hadoop and people leave beside the data.
_SIDE_FILE = re.compile(r"(^|/)([._][^/=]*(/|$)|(README|LICENSE)[^/]*$)|\$folder\$$", re.IGNORECASE)
# The files that mark a folder as a run, a search or a prepared dataset.
_OUR_INDEXES = ("run.json", "search.json", "manifest.json")


@dataclass(frozen=True)
class Files:
    """A log in one or more files below `root`. `ties` is what `data.ties=auto` means for it, if that is known."""

    name: str
    root: Location
    files: list[Location]
    ties: str = "auto"
    keeps_order = True

    @cached_property
    def digest(self) -> str:
        """A hash of the content. Sizes and dates change when a log is copied, and may not when it is edited."""
        digest = hashlib.sha256(self.ties.encode())
        for file in self.files:
            digest.update(f"\0{file.parent.relative_to(self.root)}\0".encode())  # folder names can hold columns
            for block in file.blocks():
                digest.update(block)
        return digest.hexdigest()

    def on_disk(self, scratch: Path) -> tuple[Path, list[Path]]:
        """The root and the files, downloaded to `scratch` if need be."""
        root = Location(self.root.path) if self.root.is_local else Location.parse(scratch / "download")
        files = [root / file.relative_to(self.root) for file in self.files]
        for file, local in zip(self.files, files, strict=True):
            if file != local:
                file.copy_to(local)
        return Path(root.path), [Path(file.path) for file in files]


@dataclass(frozen=True)
class DeltaTable(Files):
    """A Delta table's files, the log of its changes included."""

    @property
    def keeps_order(self) -> bool:  # type: ignore[override]
        """Delta has no order among its files, only within each."""
        return sum(DELTA_LOG not in file.path and file.name.endswith(".parquet") for file in self.files) == 1

    @cached_property
    def digest(self) -> str:
        """A hash of the last change, which names its files by random numbers."""
        changes = [file for file in self.files if file.parent.name == DELTA_LOG and file.name.endswith(".json")]
        return Files(self.name, self.root, sorted(changes)[-1:]).digest

    def on_disk(self, scratch: Path) -> tuple[Path, list[Path]]:
        write_live_rows(super().on_disk(scratch)[0], scratch / "table.parquet")
        return scratch, [scratch / "table.parquet"]


@dataclass(frozen=True)
class Table:
    """A log in memory, held as the bytes of a Parquet file."""

    name: str
    parquet: pa.Buffer
    ties: str = "auto"
    keeps_order = True

    @classmethod
    def of(cls, frame: Any, name: str = "table") -> Self:
        """Takes a pandas, Polars or Arrow table."""
        sink = pa.BufferOutputStream()
        try:
            table = pa.table(frame)
            # Parquet's writer does not take Polars' categories, which are string views.
            text = pa.dictionary(pa.int64(), pa.large_string())
            views = {
                f.name for f in table.schema if pa.types.is_dictionary(f.type) and f.type.value_type == pa.string_view()
            }
            pq.write_table(
                table.cast(pa.schema(f.with_type(text) if f.name in views else f for f in table.schema)), sink
            )
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise UserError(f"Cannot read this {type(frame).__name__} as a table: {error}") from error
        return cls(name, sink.getvalue())

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.parquet).hexdigest()

    def on_disk(self, scratch: Path) -> tuple[Path, list[Path]]:
        (scratch / "table.parquet").write_bytes(self.parquet)
        return scratch, [scratch / "table.parquet"]


Log = Files | Table


@dataclass(frozen=True)
class OwnSplit:
    """A log that its user has split. `periods` are the part that trains (0), validates (1) and tests (2)."""

    periods: dict[int, Log]

    @property
    def name(self) -> str:
        return self.periods[0].name

    @property
    def ties(self) -> str:
        return self.periods[0].ties

    @property
    def digest(self) -> str:
        return hashlib.sha256(str([(period, log.digest) for period, log in self.periods.items()]).encode()).hexdigest()


@dataclass(frozen=True)
class WithItems:
    """A log, and the table of its items."""

    log: Log | OwnSplit
    items: Log

    @property
    def name(self) -> str:
        return self.log.name

    @property
    def ties(self) -> str:
        return self.log.ties

    @property
    def digest(self) -> str:
        return hashlib.sha256(f"{self.log.digest} {self.items.digest}".encode()).hexdigest()


Source = Log | OwnSplit | WithItems


def find_sources(settings: DataSettings, frames: Any, say: Callable[[str], None]) -> Source:
    """The log, with any held-out parts and table of items. `frames` is a table, or `Tables`, or None."""
    tables = Tables.of(frames)
    periods = {0: find_source(settings.path, tables.log, say)}
    for period, key, table in ((1, "valid_path", tables.valid), (2, "test_path", tables.test)):
        if found := find_further(key, getattr(settings, key), table, say):
            periods[period] = found
    log = OwnSplit(periods) if len(periods) > 1 else periods[0]
    return WithItems(log, items) if (items := find_further("items", settings.items, tables.items, say)) else log


def find_further(key: str, path: str | None, frame: Any, say: Callable[[str], None]) -> Log | None:
    """What the setting `data.KEY` names, if anything."""
    try:
        return None if path is None and frame is None else find_source(path, frame, say)
    except UserError as error:
        raise UserError(str(error).replace("data.path", f"data.{key}")) from error


def find_source(path: str | None, frame: Any, say: Callable[[str], None]) -> Log:
    """The log at `path`, in `frame`, or built in. A file or folder wins over a benchmark of the same name."""
    if frame is not None:
        if path is not None:
            raise UserError("Give either a table or data.path, not both.")
        return Table.of(frame)
    if path is None:
        return Table.of(synthetic_log(), "synthetic")
    place = Location.parse(path)
    if place.is_file():
        _refuse_part_of_delta(path, find_delta_table(path, [place]))
        return Files(place.name, place.parent, [place])
    if place.is_folder():
        found = place.files()
        if any(file.parent == place / DELTA_LOG for file in found):
            return DeltaTable(place.name, place, found)
        return _files(path, place, found)
    if path in benchmarks.BENCHMARKS:
        file = Location.parse(benchmarks.fetch(path, say))
        return Files(path, file.parent, [file], ties="file")  # as in the published figures
    if not glob.has_magic(place.path):
        raise UserError(f"data.path={path} does not exist.{benchmarks.hint(path)}")
    root = replace(place, path=re.split(r"/[^/]*[*?[]", place.path)[0] or "/")
    return _files(path, root, _matches(root, place.path))


def _files(path: str, root: Location, found: list[Location]) -> Files:
    _refuse_part_of_delta(path, find_delta_table(path, found))
    files = _without_ours(root, [file for file in found if not _SIDE_FILE.search(file.relative_to(root))])
    if not files:
        raise UserError(f"data.path={path} holds no log files.")
    # Numbers in names count by value, so that day-2 comes before day-10 where file order is time order.
    files.sort(key=lambda file: (re.sub(r"\d+", lambda number: number[0].zfill(20), file.path), file.path))
    return Files(root.name, root, files)


def _refuse_part_of_delta(path: str, table: Location | None) -> None:
    if table:
        raise UserError(
            f"{path} names files of a Delta table, which include deleted rows. Name the table with data.path={table}, "
            "and a part of it with data.filter."
        )


def _without_ours(root: Location, files: list[Location]) -> list[Location]:
    """The files that do not belong to a run, a search or a prepared dataset in a folder below `root`."""
    folders = {file: [root / str(way) for way in Path(file.relative_to(root)).parents[:-1]] for file in files}
    indexes = {folder / name for above in folders.values() for folder in above for name in _OUR_INDEXES}
    if indexes and not root.is_local:  # one listing in place of a request for each
        indexes &= set(root.files())
    ours = {index.parent for index in indexes if index.is_file() and _is_our_index(index)}
    return [file for file in files if ours.isdisjoint(folders[file])]


def _is_our_index(file: Location) -> bool:
    with file.open() as stream:
        return bool(re.match(rb'\{\s*"format_version"', stream.read(64)))


def _matches(root: Location, pattern: str) -> list[Location]:
    """The files that match, or that lie in a folder that matches."""
    if root.is_local:
        found = [Location(path) for path in glob.glob(pattern, recursive=True)]
        return list({file for place in found for file in ([place] if place.is_file() else place.files())})
    return [file for file in root.files() if _starts_like(file.path.split("/"), pattern.split("/"))]


def _starts_like(names: list[str], patterns: list[str]) -> bool:
    """Whether a path's first names match those of a glob, in which only `**` crosses folders."""
    if not patterns:
        return True
    if patterns[0] == "**":
        return any(_starts_like(names[skipped:], patterns[1:]) for skipped in range(len(names) + 1))
    return bool(names) and fnmatch.fnmatchcase(names[0], patterns[0]) and _starts_like(names[1:], patterns[1:])
