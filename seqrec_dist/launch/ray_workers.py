"""What each of Ray Train's workers does."""

import socket
import threading
from collections import deque
from datetime import timedelta
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import get_device

from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.launch.ray_connection import usable_cores
from seqrec_dist.launch.ray_driver import POLL_SECONDS, Message, Result
from seqrec_dist.launch.ray_trainer import terminated
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.task import Task
from seqrec_dist.ops.device import use_gpu


class _Link:
    """A worker's line to the driver.

    The leader trades messages with the coordinator on a thread, so that training never waits for Ray.
    """

    def __init__(self, coordinator: Any, leads: bool) -> None:
        self._coordinator = coordinator
        self._outbox = deque[Message]()
        self._closed = threading.Event()
        self._driver_stops = False
        self._thread = threading.Thread(target=self._relay, daemon=True) if leads else None
        if self._thread:
            self._thread.start()

    def send(self, event: Message) -> None:
        if self._thread or isinstance(event, UserError):
            self._outbox.append(event)

    def stop_requested(self) -> bool:
        return self._driver_stops or terminated.is_set()

    def _relay(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            self.flush()

    def flush(self) -> bool:
        """Sends what is waiting, and tells whether the driver wants the run to stop."""
        messages = [self._outbox.popleft() for _ in range(len(self._outbox))]
        self._driver_stops = ray.get(self._coordinator.post.remote(messages))
        return self._driver_stops

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()


def run_worker(task: Task, cluster: ClusterSettings, on_gpu: bool, coordinator: Any) -> None:
    context = ray.train.get_context()
    node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
    cores = min(int(node["Resources"]["CPU"]), usable_cores())
    torch.set_num_threads(cluster.threads or max(cores // context.get_local_world_size(), 1))
    link = _Link(coordinator, leads=context.get_world_rank() == 0)
    try:
        device = use_gpu(get_device().index) if on_gpu else CPU
        group = _join(context.get_world_rank(), context.get_world_size(), device, cluster)
        link.send(Result(task.run(group, link)))
    except UserError as error:
        link.send(error)  # the driver ends the run, so Ray does not retry it
    except Stopped as stopped:
        if not link.flush():
            raise RuntimeError("a worker got SIGTERM, and all of them saved a checkpoint") from stopped
        link.send(stopped)
    finally:
        link.close()
        link.flush()


def _join(rank: int, size: int, device: torch.device, cluster: ClusterSettings) -> Group:
    address, timeout = ray.util.get_node_ip_address(), timedelta(seconds=cluster.timeout_seconds)
    if rank == 0:
        listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
        host, port = broadcast_from_rank_zero((address, listener.getsockname()[1]))
        store = dist.TCPStore(host, port, size, True, timeout, master_listen_fd=listener.detach())
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, size, False, timeout)
    return Group.join(store, rank, size, device, address, timeout)
