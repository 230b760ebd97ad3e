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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
        """Called before each write, so that the workers of a job that was taken for dead do no harm."""
        if not self.file.is_file():
            raise UserError(f"Another job has taken over {self.file.parent.parent}, so this one stops.")


@contextmanager
def hold_lease(folder: Location, say: Callable[[str], None]) -> Iterator[Lease]:
    lease = Lease(folder / f"{uuid.uuid4().hex}.json")
    holder = {"host": socket.gethostname(), "processes": _process_space(), "pid": os.getpid()}
    holder["started"] = _start_time(psutil.Process())
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):  # a missed beat is harmless, and training reports storage that stays broken
                if lease.file.is_file():
                    lease.file.write_json(holder | {"beat": time.time()})

    lease.file.write_json(holder)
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
        if holder["processes"] == _process_space():
            alive = _runs_here(holder)
        else:
            say(f"A job on {holder['host']} held this run. Watching up to {SILENCE_SECONDS:.0f} s to see if it lives.")
            deadline, latest = time.monotonic() + SILENCE_SECONDS, holder
            while latest == holder and time.monotonic() < deadline:
                time.sleep(HEARTBEAT_SECONDS / 6)
                latest = _read(file)
            alive = bool(latest) and latest != holder
        if alive:
            raise UserError(
                f"Another job (process {holder['pid']} on {holder['host']}) is training in {file.parent.parent}. "
                "Stop it, or choose another run.dir."
            )
    file.remove()


def _read(file: Location) -> dict[str, Any]:
    try:
        return dict(file.read_json())
    except (FileNotFoundError, json.JSONDecodeError):
        return {}


def _runs_here(holder: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(holder["pid"])
        # The start time tells the job from a later process that was given its id.
        return bool(abs(_start_time(process) - holder["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _start_time(process: psutil.Process) -> float:
    """Since boot, so that setting the clock does not change it."""
    return float(process.create_time() - psutil.boot_time())


def _process_space() -> str:
    """Equal for two processes only if each can look up the other's id. Containers may share a host name."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    return socket.gethostname() + (boot.read_text().strip() + os.readlink(namespace) if boot.exists() else "")
