"""Chooses between running the one worker in this process and launching workers through Ray."""

from collections.abc import Callable
from typing import Any

import psutil

from seqrec_dist.distributed.messages import Event
from seqrec_dist.errors import UserError
from seqrec_dist.launch.ray_connection import cluster_is_running, connect
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.task import Task

# The least that a worker's process takes for itself, once it has imported torch and DeepSpeed.
_PROCESS_BYTES = 300e6


def launch(task: Task, cluster: ClusterSettings, show: Callable[[Event], None], stoppable: bool = False) -> Any:
    """Runs `task` on every worker, and returns what it gave on the leader. A `stoppable` one heeds stop requests.

    Torch and Ray each take a second or two to import, so each path imports only what it uses.
    """
    running_already = cluster_is_running()
    if not running_already and (cluster.workers or 1) == 1:
        from seqrec_dist.launch import in_process

        if cluster.workers or in_process.gpu_count(cluster) <= 1:
            return in_process.run(task, cluster, show, stoppable)

    if not running_already:
        _refuse_too_many(cluster.workers or 1)
    with connect(cluster.fewest_cpus):
        from seqrec_dist.launch.ray_driver import supervise

        return supervise(task, cluster, show, stoppable, can_grow=running_already)


def _refuse_too_many(workers: int) -> None:
    """Refuses more workers than this machine's memory could hold."""
    if (needed := workers * _PROCESS_BYTES) > (available := psutil.virtual_memory().total):
        raise UserError(
            f"cluster.workers={workers} would need at least {needed / 1e9:,.0f} GB on this machine, which has "
            f"{available / 1e9:,.0f} GB. Lower it, or submit the command to a Ray cluster."
        )
