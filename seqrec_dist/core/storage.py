"""Files on a local disk or in an object store, behind one small interface over `pyarrow.fs`."""

import functools
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.fs as pafs

from seqrec_dist.errors import UserError

BLOCK_BYTES = 8 << 20


@functools.cache
def _file_system(root: str) -> pafs.FileSystem:
    if not root:
        return pafs.LocalFileSystem()
    try:
        return pafs.FileSystem.from_uri(root)[0]
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot open {root}: {error}") from error


@dataclass(frozen=True, order=True)
class Location:
    """A file or folder. `path` is absolute on a local disk, and starts with the bucket in an object store."""

    path: str
    scheme: str = ""
    query: str = ""

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> Self:
        text = os.fspath(text)
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)))
        uri = urlsplit(text)
        if uri.scheme == "file":
            return cls(os.path.abspath(unquote(uri.path)))
        # A secret key may hold a slash, which ends the host part early. No bucket's name has a colon.
        if uri.password or (uri.scheme in ("s3", "gs", "gcs") and ":" in uri.netloc and "@" in text):
            raise UserError("A URI holds a password, which would be printed and saved. Put it in the environment.")
        return cls((uri.netloc + uri.path).rstrip("/"), uri.scheme, uri.query and f"?{uri.query}")

    @classmethod
    def lasting(cls, key: str, text: str) -> Self:
        """Refuses a place that Ray deletes after the job, where a relative path under `--working-dir` would lead."""
        place = cls.parse(text)
        if place.is_local and "/runtime_resources/working_dir_files/" in place.path:
            raise UserError(f"{key}={text} lies in the Ray job's temporary folder. Give an absolute path or a URI.")
        return place

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}{self.query}" if self.scheme else self.path

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    @property
    def fs(self) -> pafs.FileSystem:
        return _file_system(self.scheme and f"{self.scheme}://{self.path.split('/')[0]}{self.query}")

    @property
    def is_local(self) -> bool:
        return not self.scheme

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.rpartition("/")[0] or "/")

    def relative_to(self, folder: Self) -> str:
        return self.path.removeprefix(folder.path).lstrip("/")

    def is_file(self) -> bool:
        return bool(self.fs.get_file_info(self.path).type == pafs.FileType.File)

    def is_folder(self) -> bool:
        return bool(self.fs.get_file_info(self.path).type == pafs.FileType.Directory)

    def children(self) -> list[Self]:
        """The files and folders directly inside, sorted. Empty if this folder does not exist."""
        return sorted(replace(self, path=info.path) for info in self._listing(recursive=False))

    def files(self) -> list[Self]:
        """Every file below, sorted."""
        return sorted(replace(self, path=info.path) for info in self._listing(recursive=True) if info.is_file)

    def _listing(self, recursive: bool) -> list[pafs.FileInfo]:
        return list(self.fs.get_file_info(pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)))

    def make_folder(self) -> Self:
        if self.is_local:  # object stores have no folders
            self.fs.create_dir(self.path)
        return self

    def remove(self) -> None:
        """Removes this file or folder, if it exists."""
        with suppress(FileNotFoundError):
            if self.is_file():
                self.fs.delete_file(self.path)
            elif self.is_folder():
                self.fs.delete_dir(self.path)

    def open(self) -> pa.NativeFile:
        """A seekable stream of the stored bytes."""
        return self.fs.open_input_file(self.path)

    def blocks(self) -> Iterator[bytes]:
        with self.open() as stream:
            while block := stream.read(BLOCK_BYTES):
                yield block

    def read(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read())

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write(self, content: bytes | str) -> None:
        """Replaces the file in one step: a reader, or a crash, sees all of the old content or all of the new."""
        self._replace_with([content.encode() if isinstance(content, str) else content])

    def write_json(self, content: Any) -> None:
        self.write(json.dumps(content, indent=1) + "\n")

    def copy_to(self, target: Self) -> None:
        target._replace_with(self.blocks())

    def move_to(self, target: Self) -> None:
        """Moves a local file and makes it durable. A local target must be on the same disk."""
        if target.is_local:
            target.parent.make_folder()
            _sync(self.path)
            self.fs.move(self.path, target.path)
            _sync(target.parent.path)
        else:
            self.copy_to(target)
            self.remove()

    def _replace_with(self, blocks: Iterator[bytes] | list[bytes]) -> None:
        # An object store shows an object only once it is whole. A disk needs a rename for that.
        draft = self.parent.make_folder() / f".{self.name}.{uuid.uuid4().hex[:8]}" if self.is_local else self
        try:
            with self.fs.open_output_stream(draft.path, compression=None) as stream:
                for block in blocks:
                    stream.write(block)
            if self.is_local:
                draft.move_to(self)
        finally:
            if self.is_local:
                draft.remove()


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_versioned(file: Location, newest: int) -> dict[str, Any]:
    """A JSON index whose `format_version` this release understands."""
    try:
        content: dict[str, Any] = file.read_json()
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged, or seqrec_dist did not write it ({error!r}).") from error
    if version > newest:
        raise UserError(f"{file} has format version {version}; this release reads up to {newest}. Upgrade seqrec_dist.")
    return content
