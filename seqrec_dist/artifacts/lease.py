"""Keeps two live jobs out of one run, with nothing but files.

A job writes a lease file of its own and then looks for others, so of two that start together at least one backs off.
That file is written once. The heartbeat goes into another, so a beat that was held up cannot bring back a lease that a
later job has removed.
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

    @property
    def heartbeat(self) -> Location:
        return self.file.parent / f"{Path(self.file.name).stem}.beat"

    def remove(self) -> None:
        self.file.remove()
        self.heartbeat.remove()

    def confirm(self) -> None:
        """Stops a job that has lost its lease. It comes before each write, so one taken for dead does no harm."""
        if not self.file.is_file():
            raise UserError(f"Another job has taken over {self.file.parent.parent}, so this one stops.")


@dataclass(frozen=True)
class _Holder:
    """The content of a lease's file: the job's process, and when that `started`.

    `beat` is the time of its latest heartbeat, which earlier releases wrote into this file.
    """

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
                lease.heartbeat.write_json(time.time())

    lease.file.write_json(asdict(holder))
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        names = {Path(file.name).stem for file in folder.children() if file.name.endswith((".json", ".beat"))}
        for other in {Lease(folder / f"{name}.json") for name in names} - {lease}:
            _outlive(other, say)
        yield lease
    finally:
        done.set()
        heart.join()
        with suppress(OSError):
            lease.remove()


def _outlive(lease: Lease, say: Callable[[str], None]) -> None:
    """Removes another job's lease if that job is dead, and refuses to go on if it lives."""
    if holder := _read(lease):
        if holder.processes == _process_space():
            alive = _runs_here(holder)
        else:
            say(f"A job on {holder.host} held this run. Watching up to {SILENCE_SECONDS:.0f} s to see if it lives.")
            deadline = time.monotonic() + SILENCE_SECONDS
            latest: _Holder | None = holder
            while latest == holder and time.monotonic() < deadline:
                time.sleep(HEARTBEAT_SECONDS / 6)
                latest = _read(lease)
            alive = bool(latest) and latest != holder
        if alive:
            raise UserError(
                f"Another job (process {holder.pid} on {holder.host}) is training in {lease.file.parent.parent}. "
                "Stop it, or choose another run.dir."
            )
    lease.remove()


def _read(lease: Lease) -> _Holder | None:
    """The lease's holder with its latest beat, or None if the lease is gone."""
    holder = None
    with suppress(FileNotFoundError, json.JSONDecodeError):
        holder = _Holder(**lease.file.read_json())
        holder = replace(holder, beat=lease.heartbeat.read_json())
    return holder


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
