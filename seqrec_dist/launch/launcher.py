"""Chooses between running the one worker in this process and launching workers through Ray."""

from collections.abc import Callable
from typing import Any

from seqrec_dist.distributed.messages import Event
from seqrec_dist.launch.ray_connection import cluster_is_running, connect
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.task import Task


def launch(task: Task, cluster: ClusterSettings, show: Callable[[Event], None], stoppable: bool = False) -> Any:
    """Runs `task` on every worker, and returns what it gave on the leader. A `stoppable` one heeds stop requests.

    Torch and Ray each take a second or two to import, so each path imports only what it uses.
    """
    running_already = cluster_is_running()
    if not running_already and (cluster.workers or 1) == 1:
        from seqrec_dist.launch import in_process

        if cluster.workers or in_process.gpu_count(cluster) <= 1:
            return in_process.run(task, cluster, show, stoppable)

    with connect(cluster.fewest_cpus):
        from seqrec_dist.launch.ray_driver import supervise

        return supervise(task, cluster, show, stoppable, can_grow=running_already)
