"""Runs a function over many inputs: as Ray tasks when a cluster is running, else on this machine's cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from seqrec_dist.errors import UserError
from seqrec_dist.launch.ray_connection import cluster_is_running, connect, usable_cores

# Inputs and results pass through this process, so only so many are under way.
_MOST_LOCAL, _MOST_ON_RAY = 8, 32


def run_tasks(function: Callable[[Any], Any], inputs: Iterable[Any], say: Callable[[str], None]) -> Iterator[Any]:
    """The results, in the order of the inputs."""
    if cluster_is_running():
        with connect():
            import ray

            if cores := min(int(ray.cluster_resources().get("CPU", 0)), _MOST_ON_RAY):
                say(f"  as Ray tasks, {cores} at a time")
                task = ray.remote(function)
                try:
                    yield from _in_order((task.remote(value).future() for value in inputs), cores)
                except ray.exceptions.RayError as error:
                    cause = getattr(error, "cause", None)
                    raise (
                        cause if isinstance(cause, UserError) else UserError(f"A Ray task failed: {error}")
                    ) from error
                return
    cores = min(usable_cores(), _MOST_LOCAL)
    with ThreadPoolExecutor(cores) as threads:
        yield from _in_order((threads.submit(function, value) for value in inputs), cores + 1)


def _in_order(futures: Iterator[Future[Any]], most: int) -> Iterator[Any]:
    running: deque[Future[Any]] = deque()
    for future in futures:
        running.append(future)
        if len(running) >= most:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
