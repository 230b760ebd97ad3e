"""Finds the files of a raw log and identifies their content."""

import fnmatch
import glob
import hashlib
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.data.synthetic import synthetic_log
from seqrec_dist.errors import UserError
from seqrec_dist.storage import Location


@dataclass(frozen=True)
class Files:
    """A log in one or more files below `root`."""

    name: str
    root: Location
    files: list[Location]

    @cached_property
    def digest(self) -> str:
        """Of the content: sizes and dates change when a log is copied, and may not when it is edited."""
        digest = hashlib.sha256()
        for file in self.files:
            digest.update(file.parent.relative_to(self.root).encode())  # folder names can hold columns
            for block in file.blocks():
                digest.update(block)
        return digest.hexdigest()

    def local_files(self, scratch: Path) -> list[Path]:
        if self.root.is_local:
            return [Path(file.path) for file in self.files]
        copies = [scratch / "log" / file.relative_to(self.root) for file in self.files]
        for file, copy in zip(self.files, copies, strict=True):
            file.copy_to(Location.parse(copy))
        return copies


@dataclass(frozen=True)
class Table:
    """A log in memory."""

    name: str
    table: pa.Table

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.table.schema.remove_metadata().serialize())
        for batch in self.table.to_batches(1 << 20):
            digest.update(batch.serialize())
        return digest.hexdigest()

    def local_files(self, scratch: Path) -> list[Path]:
        pq.write_table(self.table, scratch / self.name)
        return [scratch / self.name]


Source = Files | Table


def find_source(path: str | None) -> Source:
    if path is None:
        return Table("synthetic", synthetic_log())
    place = Location.parse(path)
    if place.is_file():
        return Files(place.name, place.parent, [place])

    root, pattern = place, "*"
    if not place.is_folder() and glob.has_magic(place.path):
        root = replace(place, path=re.split(r"/[^/]*[*?[]", place.path)[0] or "/")
        pattern = place.path
    files = [file for file in _matches(root, pattern) if not re.search(r"(^|/)[._]", file.relative_to(root))]
    if not files:
        raise UserError(f"data.path={path} " + ("holds no log files." if place.is_folder() else "does not exist."))
    # Numbers in names count by value, so that day-2 comes before day-10 where file order is time order.
    files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), file.path))
    return Files(root.name, root, files)


def _matches(root: Location, pattern: str) -> list[Location]:
    """The files that match, or that lie in a folder that matches."""
    if pattern == "*":
        return root.files()
    if root.is_local:
        found = [Location(path) for path in glob.glob(pattern, recursive=True)]
        return list({file for place in found for file in ([place] if place.is_file() else place.files())})
    return [file for file in root.files() if any(fnmatch.fnmatchcase(file.path, pattern + end) for end in ("", "/*"))]
