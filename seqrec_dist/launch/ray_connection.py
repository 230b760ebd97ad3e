"""Connects to a running Ray cluster, or starts a private one on this machine."""

import logging
import os
import secrets
import signal
import site
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import psutil

from seqrec_dist.errors import UserError

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # at Ray's default of 15, any other busy process starves the workers
    # With no dashboard nothing reads these, and collecting them takes time from the workers' cores.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "-1",
    "RAY_event_stats": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for the process, since Ray remembers the first that it reads
}
_LONGEST_TMPDIR = 30
# Holds the user's home folder for workers that were started with another.
_REAL_HOME = "SEQREC_REAL_HOME"


def cluster_is_running() -> bool:
    return bool(os.environ.get("RAY_ADDRESS")) or ("ray" in sys.modules and sys.modules["ray"].is_initialized())


def restore_home() -> None:
    if home := os.environ.get(_REAL_HOME):
        os.environ["HOME"] = home


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def connect(fewest_cpus: int = 1) -> Iterator[None]:
    """Connects to Ray for the duration.

    A connection that the caller made beforehand is used and left open. A private cluster has `fewest_cpus`.
    """
    running_already = cluster_is_running()
    with ExitStack() as cleanup:
        if not running_already:
            cleanup.enter_context(environment(**_PRIVATE, **_short_socket_folder()))
            cleanup.enter_context(_loopback_only())
            home = Path(cleanup.enter_context(TemporaryDirectory(prefix="seqrec-ray-")))
        import ray  # only now: it reads some of the environment as it is imported

        if not ray.is_initialized():
            if threading.current_thread() is threading.main_thread():  # ray.init replaces this handler for good
                cleanup.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            cleanup.callback(ray.shutdown if running_already else partial(_shut_down, ray))
            with warnings.catch_warnings(action="ignore"):
                if running_already:
                    _join(ray, os.environ["RAY_ADDRESS"])
                else:
                    _start(ray, max(usable_cores(), fewest_cpus), home)
        yield


@contextmanager
def _loopback_only() -> Iterator[None]:
    """Makes Ray listen on loopback only, on every system. It reads this switch on import, which may have happened."""
    from ray._private import ray_constants

    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"):  # for the processes that it starts
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def _short_socket_folder() -> dict[str, str]:
    """Moves Ray's sockets out of a TMPDIR that is too long, since their paths are limited to about 100 characters."""
    too_long = len(os.fsencode(gettempdir())) > _LONGEST_TMPDIR and "RAY_TMPDIR" not in os.environ
    return {"RAY_TMPDIR": "/tmp"} if too_long else {}


def _join(ray: Any, address: str) -> None:
    if "://" in address:
        raise UserError(
            f"RAY_ADDRESS={address} is for submitting jobs. Put `ray job submit --` before this command, or unset it."
        )
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"Cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from error


def _start(ray: Any, cpus: int, home: Path) -> None:
    # Even with usage statistics off, a head asks cloud metadata addresses who its provider is, unless its home folder
    # has this file. It gets a home of its own, so that nothing is left in the user's.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    with environment(HOME=str(home), PYTHONUSERBASE=site.getuserbase(), **{_REAL_HOME: str(Path.home())}):
        ray.init(
            "local",
            num_cpus=cpus,
            include_dashboard=False,
            object_store_memory=100 << 20,  # workers exchange nothing through it
            **_QUIET,
        )


def _shut_down(ray: Any) -> None:
    """Ends the private cluster, with any worker that hung on its way out, which Ray would leave behind."""
    workers = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            workers += [child] if " ".join(child.cmdline()).startswith("ray::") else []
    ray.shutdown()
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
