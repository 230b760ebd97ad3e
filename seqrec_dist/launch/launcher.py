"""Chooses between running the one worker in this process and launching workers through Ray."""

from collections.abc import Callable

from seqrec_dist.launch.ray_connection import cluster_in_reach, connect
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.report.events import Event
from seqrec_dist.training.job import Job


def launch(job: Job, cluster: ClusterSettings, show: Callable[[Event], None]) -> None:
    """Returns when the run has its model and metrics.

    Torch and Ray each take a second or two to import, so each path imports only what it uses.
    """
    in_reach = cluster_in_reach()
    if not in_reach and (cluster.workers or 1) == 1:
        from seqrec_dist.launch import in_process

        if cluster.workers or in_process.gpu_count(cluster) <= 1:
            in_process.run(job, cluster, show)
            return

    with connect(cluster, in_reach):
        from seqrec_dist.launch.ray_driver import supervise

        supervise(job, cluster, show, can_grow=in_reach)
