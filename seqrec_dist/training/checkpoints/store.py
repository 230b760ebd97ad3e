"""Folders that all workers write and one marker commits.

A worker writes its files to a local disk. A thread then checksums them and moves or uploads them, and the leader
writes the marker once every worker's files have arrived. A folder without an intact marker does not count.
"""

import errno
import hashlib
import json
import shutil
import tempfile
import time
import zlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from torch.distributed.checkpoint import CheckpointException

from seqrec_dist.artifacts.lease import Lease
from seqrec_dist.core.storage import Location
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError

FORMAT_VERSION = 1
MARKER = "commit.json"
# Training waits when this many folders are still on their way, so that they cannot fill the local disk.
_MOST_PENDING = 3


class Store:
    def __init__(self, root: Location, group: Group, lease: Lease) -> None:
        self.root = root
        self._group = group
        self._lease = lease
        self._background = group.twin()
        self._thread = ThreadPoolExecutor(1, "commit")
        self._pending: deque[Future[None]] = deque()
        # How long the last folder took from the start of its write to its commit.
        self.seconds = 0.0
        # Beside a local run, moving is a rename. The prefix lets the next attempt remove what a killed one left.
        parent = Path(root.make_folder().path if root.is_local else tempfile.gettempdir())
        prefix = "." if root.is_local else f"seqrec-{hashlib.sha256(str(root).encode()).hexdigest()[:12]}-"
        if group.leads or not root.is_local:
            for stale in parent.glob(f"{prefix}staging-*"):
                shutil.rmtree(stale, ignore_errors=True)
        group.total(0)  # nobody stages before everybody has cleaned
        self.scratch = Path(tempfile.mkdtemp(prefix=f"{prefix}staging-", dir=parent))

    def commit(
        self, name: str, write: Callable[[Path], None], content: dict[str, Any], then: Callable[[], None]
    ) -> None:
        """Has every worker `write` into a local folder, and returns. The leader calls `then` after the commit."""
        self.wait(_MOST_PENDING - 1)
        started, stage = time.monotonic(), self.scratch / name
        try:
            stage.mkdir()
            write(stage)
        except (OSError, RuntimeError, CheckpointException) as error:
            # torch reports a full disk as a failed assertion in its zip writer.
            if "No space left" in str(error) or shutil.disk_usage(self.scratch).free < 2**20:
                raise OSError(errno.ENOSPC, f"no space left under {self.scratch.parent}") from error
            raise RuntimeError(f"Could not write {name}: {error}") from error
        self._pending.append(self._thread.submit(self._publish, stage, content, then, started))

    def _publish(self, stage: Path, content: dict[str, Any], then: Callable[[], None], started: float) -> None:
        source, folder = Location.parse(stage), self.root / stage.name
        mine = {}
        for file in source.files():
            mine[file.relative_to(source)] = _checksum(file)
            self._lease.confirm()  # for each file, since an upload can wait minutes for a store that is down
            file.move_to(folder / file.relative_to(source))
        source.remove()
        everyone = self._background.gather(mine)
        if self._group.leads:
            self._lease.confirm()
            files = {name: checksum for files in everyone for name, checksum in files.items()}
            marker = {"format_version": FORMAT_VERSION, **content, "files": files}
            (folder / MARKER).write_json(marker | {"checksum": _digest(marker)})
            then()
        self.seconds = time.monotonic() - started

    def wait(self, most: int = 0) -> bool:
        """Waits until at most `most` folders are uncommitted, raises what went wrong, and tells if none is left."""
        while self._pending and (len(self._pending) > most or self._pending[0].done()):
            self._pending.popleft().result()
        return not self._pending

    def idle(self) -> bool:
        return self.wait(_MOST_PENDING)

    def marker(self, name: str) -> dict[str, Any] | None:
        """The content of a folder's marker, if it is there and intact."""
        try:
            marker: dict[str, Any] = (self.root / name / MARKER).read_json()
            intact = marker.pop("checksum") == _digest(marker)
        except (FileNotFoundError, ValueError, KeyError, AttributeError, TypeError):
            return None
        if intact and marker["format_version"] > FORMAT_VERSION:
            raise UserError(f"{self.root / name} was written by a later release. Upgrade seqrec_dist.")
        return marker if intact else None

    def damage(self, name: str) -> str | None:
        """What is wrong with a folder, if anything. All workers call this together and share the reading."""
        marker = self.marker(name)
        if marker is None:
            return f"its {MARKER} is damaged" if (self.root / name / MARKER).is_file() else "it is incomplete"
        mine = list(marker["files"].items())[self._group.rank :: self._group.size]
        folder = self.root / name
        bad = [file for file, stored in mine if not (folder / file).is_file() or _checksum(folder / file) != stored]
        return next((f"{files[0]} is damaged or missing" for files in self._group.gather(bad) if files), None)

    def remove(self, name: str) -> None:
        self._lease.confirm()
        (self.root / name / MARKER).remove()  # first, so that a half-removed folder does not count
        (self.root / name).remove()

    def close(self) -> None:
        """Lets running commits finish, since a run that failed is worth most with its newest checkpoint."""
        self._thread.shutdown()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _checksum(file: Location) -> str:
    size = crc = 0
    for block in file.blocks():
        size, crc = size + len(block), zlib.crc32(block, crc)
    return f"{size}:{crc:08x}"


def _digest(marker: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(marker).encode())
