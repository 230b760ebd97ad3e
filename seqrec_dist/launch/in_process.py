"""Runs a lone worker in the calling process, since Ray takes longer to start than a small job's first epochs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from threading import Event as Flag
from typing import Any

import torch
import torch.distributed as dist

from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.distributed.messages import Event
from seqrec_dist.errors import UserError
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.signals import stop_on_signal
from seqrec_dist.launch.task import Task
from seqrec_dist.ops import device as devices
from seqrec_dist.training.optim.engine import destroy_process_group


@dataclass(frozen=True)
class _DirectLink:
    show: Callable[[Event], None]
    stop: Flag

    def send(self, event: Event) -> None:
        self.show(event)

    def stop_requested(self) -> bool:
        return self.stop.is_set()


def gpu_count(cluster: ClusterSettings) -> int:
    return 0 if cluster.device == "cpu" else devices.gpu_count()


def lone_group(device: torch.device) -> Group:
    """A group of this process alone. DeepSpeed needs a process group even for one worker."""
    return Group.join(dist.HashStore(), 0, 1, device, "127.0.0.1", timedelta(minutes=30))


def run(task: Task, cluster: ClusterSettings, show: Callable[[Event], None], stoppable: bool) -> Any:
    if cluster.device == "cuda" and not gpu_count(cluster):
        raise UserError("cluster.device=cuda, but PyTorch finds no GPU here. Leave it out to train on the CPU.")
    threads, had_group = torch.get_num_threads(), dist.is_initialized()
    torch.set_num_threads(cluster.threads or threads)
    try:
        device = devices.use_gpu(0) if gpu_count(cluster) else CPU
        with stop_on_signal(stoppable) as stop, devices.generators_kept(device):
            return task.run(lone_group(device), _DirectLink(show, stop))
    finally:
        torch.set_num_threads(threads)
        if not had_group and dist.is_initialized():
            destroy_process_group()
