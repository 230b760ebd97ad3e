"""The user's side of a run on Ray: plans the workers, relays their news, and decides when to give up."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Event as Flag
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from seqrec_dist.distributed.messages import Event, Note, Tick
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.signals import stop_on_signal
from seqrec_dist.launch.task import Task

POLL_SECONDS = 0.2
# The leading worker counts as gone when it has not been in touch for this long.
_SILENCE_SECONDS = 5.0
# A run that has fewer workers than it wants grows once there has been room for more this long.
_GROW_SECONDS = 10.0


@dataclass(frozen=True)
class Plan:
    fewest: int
    most: int
    resources: dict[str, float]

    def room(self) -> int:
        """How many workers the cluster's live nodes could hold."""
        nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
        return sum(int(min(node.get(name, 0) // need for name, need in self.resources.items())) for node in nodes)

    def size(self) -> int:
        return max(self.fewest, min(self.room(), self.most))


@dataclass(frozen=True)
class Failure:
    """The workers failed for a reason that a restart may mend."""

    cause: str


@dataclass(frozen=True)
class Result:
    value: Any


Message = Event | Result | Failure | UserError | Stopped


class Coordinator:
    """An actor that runs Ray Train and holds the workers' messages. Ending it ends the workers."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._heard = float("-inf")
        self._stop = False

    def fit(self, task: Task, cluster: ClusterSettings, workers: int, resources: dict[str, float]) -> None:
        from seqrec_dist.launch.ray_trainer import fit  # keeps Ray Train out of the driver

        fit(task, cluster, workers, resources, ray.get_runtime_context().current_actor)

    def post(self, messages: list[Message]) -> bool:
        """Takes messages, and tells whether to stop."""
        self._messages.extend(messages)
        self._heard = float("-inf") if any(isinstance(m, Failure) for m in messages) else time.monotonic()
        return self._stop

    def collect(self, stop: bool) -> tuple[list[Message], bool]:
        """The messages since the last call, and whether workers are running."""
        self._stop = stop
        messages = [self._messages.pop(0) for _ in range(len(self._messages))]
        return messages, time.monotonic() - self._heard < _SILENCE_SECONDS


def supervise(
    task: Task, cluster: ClusterSettings, show: Callable[[Event], None], stoppable: bool, can_grow: bool
) -> Any:
    gpus = int(ray.cluster_resources().get("GPU", 0))
    on_gpu = cluster.device == "cuda" or (cluster.device == "auto" and gpus > 0)
    most = cluster.workers or max(gpus * on_gpu, cluster.min_workers or 1)
    plan = Plan(cluster.min_workers or most, most, {"CPU": cluster.threads or 1} | ({"GPU": 1} if on_gpu else {}))
    if not can_grow and plan.room() < plan.fewest:
        raise UserError(f"{_shortage(plan)} Lower cluster.workers, or set cluster.device=cpu.")

    with stop_on_signal(stoppable) as stop:
        supervisor = _Supervisor(task, cluster, plan, show, stop)
        try:
            while not supervisor.run_at_size(plan.size()):
                pass
        except ray.exceptions.RayError as error:
            if stop.is_set():
                raise Stopped("Stopped together with Ray. The same command resumes the last checkpoint.") from error
            raise UserError(f"Ray failed. The same command resumes the last checkpoint.\n{error}") from error
    return supervisor.result


def _start_coordinator() -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(num_cpus=0)(Coordinator).options(max_concurrency=2, scheduling_strategy=here).remote()


def _shortage(plan: Plan) -> str:
    each = " and ".join(f"{need:g} {name}" for name, need in plan.resources.items())
    return f"The run needs {plan.fewest} workers with {each} each, and the cluster has room for {plan.room()}."


class _Supervisor:
    """Keeps a task's workers going.

    Ray Train restarts workers, and this changes their number.

    Ray Train's own resizing ends workers without a checkpoint, and waits up to three minutes for resources that a
    killed job had reserved.
    """

    def __init__(
        self, task: Task, cluster: ClusterSettings, plan: Plan, show: Callable[[Event], None], stop: Flag
    ) -> None:
        self._task = task
        self._cluster = cluster
        self._plan = plan
        self._show = show
        self._stop = stop
        self._furthest = self._restarts = 0
        self._idle_since = time.monotonic()
        self._said: set[str] = set()
        self.result: Any = None

    def run_at_size(self, size: int) -> bool:
        """Tells whether the run is finished. If not, another size fits the cluster better, or Ray Train is stuck."""
        plan = self._plan
        self._show(Note(f"Starting {size} worker{'s' * (size > 1)} on Ray"))
        with ExitStack() as cleanup:
            coordinator = _start_coordinator()
            cleanup.callback(ray.kill, coordinator)
            fitting = coordinator.fit.remote(self._task, self._cluster, size, plan.resources)
            fitted, growing, demand, ran = time.monotonic(), False, None, False
            while True:
                done, _ = ray.wait([fitting], timeout=POLL_SECONDS)
                messages, running = ray.get(coordinator.collect.remote(self._stop.is_set() or growing))
                for message in messages:
                    if isinstance(message, Stopped) and not self._stop.is_set():
                        return False
                    self._handle(message)
                if done:
                    ray.get(fitting)
                    return True
                if not running:
                    if ran and self._overdue and plan.room() >= size:  # Ray Train's own restart can stall for good
                        self._handle(Failure("they went silent, and Ray Train did not bring them back"))
                        self._idle_since = time.monotonic()
                        return False
                    self._wait_for_workers()
                    if plan.size() != size:
                        return False
                    continue
                self._idle_since = time.monotonic()
                self._said = set()
                ran = True
                if size < plan.most:
                    if demand is None:  # an autoscaler adds nodes for a request that waits
                        demand = ray.util.placement_group([plan.resources] * (plan.most - size))
                        cleanup.callback(ray.util.remove_placement_group, demand)
                    fitted = fitted if plan.size() > size else time.monotonic()
                    growing = growing or time.monotonic() - fitted > _GROW_SECONDS

    def _handle(self, message: Message) -> None:
        if isinstance(message, UserError | Stopped):
            raise message
        if isinstance(message, Result):
            self.result = message.value
            return
        if isinstance(message, Failure):
            self._restarts += 1
            if self._restarts > self._cluster.max_restarts:
                raise UserError(
                    f"The workers failed {self._restarts} times without getting further, and cluster.max_restarts is "
                    f"{self._cluster.max_restarts}. The last cause:\n{message.cause}"
                )
            message = Note(f"Restarting the workers from the last checkpoint: {message.cause.splitlines()[0]}")
        elif isinstance(message, Tick) and message.step > self._furthest:
            self._furthest = message.step
            self._restarts = 0
        self._show(message)

    @property
    def _overdue(self) -> bool:
        return time.monotonic() - self._idle_since > self._cluster.wait_seconds

    def _wait_for_workers(self) -> None:
        if self._stop.is_set():
            raise Stopped("Stopped while no worker was running. The same command carries on.")
        if self._plan.room() < self._plan.fewest:
            if self._overdue:
                raise UserError(
                    f"{_shortage(self._plan)} Add nodes, lower cluster.workers or cluster.min_workers, or raise "
                    "cluster.wait_seconds to give an autoscaler time."
                )
            text = f"{_shortage(self._plan)} Waiting up to {self._cluster.wait_seconds:g} s for nodes."
        elif self._overdue:
            text = "Still waiting for workers: other jobs hold the cluster's resources, or nodes are setting up."
        else:
            return
        if text not in self._said:
            self._said.add(text)
            self._show(Note(text))
