"""Files on a local disk or in an object store, behind one small interface over `pyarrow.fs`."""

import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.fs as pafs

from seqrec_dist.core import object_stores
from seqrec_dist.errors import UserError

BLOCK_BYTES = 8 << 20
_DISK = pafs.LocalFileSystem()
_GOOGLE = ("gs", "gcs")


@dataclass(frozen=True, order=True)
class Location:
    """A file or folder. `path` is absolute on a local disk, and starts with the bucket in an object store.

    `user` is the `anonymous@` with which a `gs://` URI asks for access without credentials.
    """

    path: str
    scheme: str = ""
    query: str = ""
    user: str = ""

    @classmethod
    def parse(cls, text: str | os.PathLike[str]) -> Self:
        text = os.fspath(text)
        if "://" not in text:
            return cls(os.path.abspath(os.path.expanduser(text)))
        uri = urlsplit(text)
        if uri.scheme == "file":
            return cls(os.path.abspath(unquote(uri.path)))
        # A secret key may hold a slash, which ends the host part early. No bucket's name has a colon.
        if uri.password or (uri.scheme in ("s3", *_GOOGLE) and ":" in uri.netloc and "@" in text):
            raise UserError("A URI holds a password, which would be printed and saved. Put it in the environment.")
        user = f"{uri.username}@" if uri.username and uri.scheme in _GOOGLE else ""
        path = (uri.netloc.removeprefix(user) + uri.path).rstrip("/")
        return cls(path, uri.scheme, uri.query and f"?{uri.query}", user)

    @classmethod
    def lasting(cls, key: str, text: str) -> Self:
        """Refuses a place that Ray deletes after the job, where a relative path under `--working-dir` would lead."""
        place = cls.parse(text)
        if place.is_local and "/runtime_resources/working_dir_files/" in place.path:
            raise UserError(f"{key}={text} lies in the Ray job's temporary folder. Give an absolute path or a URI.")
        return place

    def __str__(self) -> str:
        return f"{self.scheme}://{self.user}{self.path}{self.query}" if self.scheme else self.path

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.rstrip('/')}/{name}")

    @property
    def fs(self) -> pafs.FileSystem:
        return _DISK if self.is_local else object_stores.connect(str(replace(self, path=self.path.partition("/")[0])))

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
        # On GCS, only a recursive listing shows a folder that has no marker object of its own.
        found = (replace(self, path=info.path) for info in self._listing(recursive=self.scheme in _GOOGLE))
        return sorted({self / place.relative_to(self).partition("/")[0] for place in found})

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
        if self.scheme == "s3":
            return pa.PythonFile(object_stores.S3Reader(self.fs, self.path), "r")
        return self.fs.open_input_file(self.path)

    def _stream(self) -> pa.NativeFile:
        # On GCS, a seekable stream takes a second request, which fails if the object was replaced after the first.
        return self.fs.open_input_stream(self.path, compression=None) if self.scheme in _GOOGLE else self.open()

    def blocks(self) -> Iterator[bytes]:
        with self._stream() as stream:
            while block := stream.read(BLOCK_BYTES):
                yield block

    def read(self) -> bytes:
        """The whole content. Of a file that is being replaced, that is all of the old or all of the new."""
        while True:
            with self._stream() as stream:
                content = bytes(stream.read())
            # S3 is asked for the size first, and then for that many bytes of what may be a new object by then.
            if self.scheme != "s3" or len(content) == self.fs.get_file_info(self.path).size:
                return content

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write(self, content: bytes | str) -> None:
        """Replaces the file in one step: a reader, or a crash, sees all of the old content or all of the new."""
        self._replace_with(lambda: [content.encode() if isinstance(content, str) else content])

    def write_json(self, content: Any) -> None:
        self.write(json.dumps(content, indent=1) + "\n")

    def copy_to(self, target: Self) -> None:
        target._replace_with(self.blocks)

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

    def _replace_with(self, blocks: Callable[[], Iterable[bytes]]) -> None:
        if not self.is_local:
            object_stores.upload(self.fs, self.path, blocks)
            return
        draft = self.parent.make_folder() / f".{self.name}.{uuid.uuid4().hex[:8]}"
        try:
            with self.fs.open_output_stream(draft.path, compression=None) as stream:
                for block in blocks():
                    stream.write(block)
            draft.move_to(self)
        finally:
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
