"""The cluster's side of a run on Ray: `TorchTrainer`, and what each of its workers does."""

import signal
import socket
import threading
import uuid
from collections import deque
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.launch.ray_connection import restore_home, usable_cores
from seqrec_dist.launch.ray_driver import POLL_SECONDS, Failure, Message, Result
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.task import Task
from seqrec_dist.ops.device import use_gpu

# Set in a worker process when it receives SIGTERM.
_terminated = threading.Event()


def fit(task: Task, cluster: ClusterSettings, workers: int, resources: dict[str, float], coordinator: Any) -> None:
    on_gpu = "GPU" in resources
    # Ray Train wants storage, but the workers own the checkpoints and put nothing there.
    with TemporaryDirectory(prefix="seqrec-train-") as unused:
        TorchTrainer(
            partial(_worker, task, cluster, on_gpu, coordinator),
            torch_config=_Config(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers,
                use_gpu=on_gpu,
                resources_per_worker=resources,
                placement_strategy="PACK" if on_gpu else "SPREAD",
            ),
            run_config=ray.train.RunConfig(
                name=f"seqrec-{uuid.uuid4().hex[:8]}",
                storage_path=unused,
                # The driver counts failures, since only it knows whether the run got further between them.
                failure_config=ray.train.FailureConfig(max_failures=-1),
                callbacks=[_ReportFailures(coordinator)],  # type: ignore[list-item]
            ),
        ).fit()


class _Backend(Backend):
    """Leaves the process group to `Group.join`, since Ray's own rendezvous listens on every interface."""

    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_prepare_process)


@dataclass
class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def _prepare_process() -> None:
    """Sets up a worker's process. Runs on the main thread, unlike `_worker`, and so may take signals."""
    restore_home()
    signal.signal(signal.SIGTERM, lambda *_: _terminated.set())


class _ReportFailures(ray.train.UserCallback):
    def __init__(self, coordinator: Any) -> None:
        self._coordinator = coordinator

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        # When one worker fails, the others lose their connection to it. That is the less telling error.
        rank, error = min(worker_exceptions.items(), key=lambda failure: "Connection" in str(failure[1]))
        lines = str(error).strip().splitlines() or [repr(error)]
        cause = "its process died" if "ActorDied" in repr(error) or "health check" in lines[0] else lines[-1]
        ray.get(self._coordinator.post.remote([Failure(f"worker {rank} failed: {cause}\n{error}")]))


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
        return self._driver_stops or _terminated.is_set()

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


def _worker(task: Task, cluster: ClusterSettings, on_gpu: bool, coordinator: Any) -> None:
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
