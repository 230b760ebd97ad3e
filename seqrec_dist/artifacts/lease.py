"""Keeps two live jobs out of one run, with nothing but files.

A job writes a lease file of its own and then looks for others, so of two that start together at least one backs off.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil

from seqrec_dist.core.storage import Location
from seqrec_dist.errors import UserError

HEARTBEAT_SECONDS = 3.0
# A lease that does not change for this long is dead. Watching for change needs no agreement between clocks.
SILENCE_SECONDS = 20.0


@dataclass(frozen=True)
class Lease:
    file: Location

    def confirm(self) -> None:
        """Stops a job that has lost its lease. It comes before each write, so one taken for dead does no harm."""
        if not self.file.is_file():
            raise UserError(f"Another job has taken over {self.file.parent.parent}, so this one stops.")


@dataclass(frozen=True)
class _Holder:
    """The content of a lease's file: the job's process, when that `started`, and its latest heart `beat`."""

    host: str
    processes: str
    pid: int
    started: float = 0.0
    beat: float = 0.0


@contextmanager
def hold_lease(folder: Location, say: Callable[[str], None]) -> Iterator[Lease]:
    lease = Lease(folder / f"{uuid.uuid4().hex}.json")
    holder = _Holder(socket.gethostname(), _process_space(), os.getpid(), _start_time(psutil.Process()))
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # a missed beat is harmless, and training reports storage that stays broken
                if lease.file.is_file():
                    lease.file.write_json(asdict(replace(holder, beat=time.time())))

    lease.file.write_json(asdict(holder))
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        for other in folder.children():
            if other != lease.file and other.name.endswith(".json"):
                _outlive(other, say)
        yield lease
    finally:
        done.set()
        heart.join()
        with suppress(OSError):
            lease.file.remove()


def _outlive(file: Location, say: Callable[[str], None]) -> None:
    """Removes another job's lease if that job is dead, and refuses to go on if it lives."""
    if holder := _read(file):
        if holder.processes == _process_space():
            alive = _runs_here(holder)
        else:
            say(f"A job on {holder.host} held this run. Watching up to {SILENCE_SECONDS:.0f} s to see if it lives.")
            deadline = time.monotonic() + SILENCE_SECONDS
            latest: _Holder | None = holder
            while latest == holder and time.monotonic() < deadline:
                time.sleep(HEARTBEAT_SECONDS / 6)
                latest = _read(file)
            alive = bool(latest) and latest != holder
        if alive:
            raise UserError(
                f"Another job (process {holder.pid} on {holder.host}) is training in {file.parent.parent}. "
                "Stop it, or choose another run.dir."
            )
    file.remove()


def _read(file: Location) -> _Holder | None:
    try:
        return _Holder(**file.read_json())
    except (FileNotFoundError, json.JSONDecodeError):
        return None


def _runs_here(holder: _Holder) -> bool:
    try:
        process = psutil.Process(holder.pid)
        # The start time tells the job from a later process that was given its id.
        return bool(abs(_start_time(process) - holder.started) < 2 and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _start_time(process: psutil.Process) -> float:
    """When a process started, in seconds since boot, so that setting the clock does not change it."""
    return float(process.create_time() - psutil.boot_time())


def _process_space() -> str:
    """A name for the processes that this one can see.

    Equal for two processes only if each can look up the other's id. Containers may share a host name.
    """
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    return socket.gethostname() + (boot.read_text().strip() + os.readlink(namespace) if boot.exists() else "")
