"""Has Ray Train start the workers, and start them again if one fails.

Ray Train's controller loads this module too. It imports no torch, which would add seconds to each of the two.
"""

import os
import pkgutil
import signal
import threading
import uuid
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from seqrec_dist.launch.ray_connection import restore_home
from seqrec_dist.launch.ray_driver import Failure
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.task import Task

# Set in a worker process when it receives SIGTERM.
terminated = threading.Event()


def fit(task: Task, cluster: ClusterSettings, workers: int, resources: dict[str, float], coordinator: Any) -> None:
    on_gpu = "GPU" in resources
    # Ray Train looks at its workers every 2 seconds by default, which delays each restart and the end of the run.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    # Ray Train wants storage, but the workers own the checkpoints and put nothing there.
    with TemporaryDirectory(prefix="seqrec-train-") as unused:
        DataParallelTrainer(
            partial(_worker, task, cluster, on_gpu, coordinator),
            backend_config=_Config(),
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


def _worker(task: Task, cluster: ClusterSettings, on_gpu: bool, coordinator: Any) -> None:
    pkgutil.resolve_name("seqrec_dist.launch.ray_workers:run_worker")(task, cluster, on_gpu, coordinator)


class _Backend(Backend):
    """Leaves the process group to `Group.join`, since Ray's own rendezvous listens on every interface."""

    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_prepare_process)


@dataclass
class _Config(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def _prepare_process() -> None:
    """Sets up a worker's process. Runs on the main thread, unlike `_worker`, and so may take signals."""
    restore_home()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())


class _ReportFailures(ray.train.UserCallback):
    def __init__(self, coordinator: Any) -> None:
        self._coordinator = coordinator

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        # When one worker fails, the others lose their connection to it. That is the less telling error.
        rank, error = min(worker_exceptions.items(), key=lambda failure: "Connection" in str(failure[1]))
        lines = str(error).strip().splitlines() or [repr(error)]
        cause = "its process died" if "ActorDied" in repr(error) or "health check" in lines[0] else lines[-1]
        ray.get(self._coordinator.post.remote([Failure(f"worker {rank} failed: {cause}\n{error}")]))
