"""The user's side of a run on Ray: starts the workers, relays their news, restarts them and decides when to give up."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Event as Flag
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from seqrec_dist.distributed.messages import Event, Note, Tick
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.launch.ray_workers import POLL_SECONDS, Mailbox, SeqrecWorker
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.signals import stop_on_signal
from seqrec_dist.launch.task import Task

# The leading worker counts as silent when it has not been in touch for this long.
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

    def reserve(self, workers: int, cleanup: ExitStack) -> PlacementGroup:
        """Asks for room for these workers, until `cleanup`. An autoscaler adds nodes for a request that waits."""
        places = ray.util.placement_group([self.resources] * workers, "PACK" if "GPU" in self.resources else "SPREAD")
        cleanup.callback(ray.util.remove_placement_group, places)  # which ends the workers in it
        return places


class _Failure(Exception):
    """The workers failed for a reason that a restart may mend."""


class _Resize(Exception):
    """Another number of workers fits the cluster better."""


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
        try:
            return _Supervisor(task, cluster, plan, show, stop).run()
        except ray.exceptions.RayError as error:
            if stop.is_set():
                raise Stopped("Stopped together with Ray. The same command resumes the last checkpoint.") from error
            raise UserError(f"Ray failed. The same command resumes the last checkpoint.\n{error}") from error


def _shortage(plan: Plan) -> str:
    each = " and ".join(f"{need:g} {name}" for name, need in plan.resources.items())
    return f"The run needs {plan.fewest} workers with {each} each, and the cluster has room for {plan.room()}."


def _start_actors(kind: type, count: int, cleanup: ExitStack, **options: Any) -> list[Any]:
    remote: Any = ray.remote(**options)(kind)
    actors = [remote.remote() for _ in range(count)]
    for actor in actors:
        cleanup.callback(ray.kill, actor)
    return actors


def _results(calls: list[Any]) -> list[Any] | None:
    """What the workers' calls returned, or None while any is running. Raises as soon as one has failed."""
    done, running = ray.wait(calls, num_returns=len(calls), timeout=POLL_SECONDS)
    results, errors = [], []
    for call in done:
        try:
            results.append(ray.get(call))
        except ray.exceptions.RayError as error:
            errors.append((calls.index(call), error))
    for result in results:
        if isinstance(result, UserError):
            raise result
    if errors:
        # When one worker dies, the others lose their connection to it. That is the less telling error.
        rank, telling = min(errors, key=lambda failure: isinstance(failure[1], ray.exceptions.RayTaskError))
        raised = isinstance(telling, ray.exceptions.RayTaskError)
        cause = str(telling).strip().splitlines()[-1] if raised else "its process died"
        raise _Failure(f"worker {rank} failed: {cause}\n{telling}")
    return None if running else results


class _Supervisor:
    """Keeps a task's workers going. After a failure or a change of size, all start anew from the last checkpoint."""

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

    def run(self) -> Any:
        """What the task gave on the leader."""
        while True:
            try:
                with ExitStack() as cleanup:
                    return self._run_at_size(self._plan.size(), cleanup)
            except _Resize:
                pass
            except _Failure as failure:
                self._count(str(failure))

    def _run_at_size(self, size: int, cleanup: ExitStack) -> Any:
        self._show(Note(f"Starting {size} worker{'s' * (size > 1)} on Ray"))
        needs, places = self._plan.resources, PlacementGroupSchedulingStrategy(self._plan.reserve(size, cleanup))
        options = {"num_cpus": needs["CPU"], "num_gpus": needs.get("GPU", 0), "scheduling_strategy": places}
        workers = _start_actors(SeqrecWorker, size, cleanup, **options)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        (mailbox,) = _start_actors(Mailbox, 1, cleanup, num_cpus=0, scheduling_strategy=here)

        seating = [worker.seat.remote() for worker in workers]
        while (seats := _results(seating)) is None:
            self._wait_for_workers()
            if self._plan.size() != size:
                raise _Resize
        if size < self._plan.most:
            self._plan.reserve(self._plan.most - size, cleanup)
        ranked = sorted(seats)  # so that a node's workers have neighbouring ranks
        calls = [workers[seats.index(seat)].run.remote(self._task, self._cluster, ranked, mailbox) for seat in ranked]
        return self._follow(calls, mailbox)

    def _follow(self, calls: list[Any], mailbox: Any) -> Any:
        """Shows the workers' news until their calls end."""
        size, fitted, growing, results = len(calls), time.monotonic(), False, None
        while results is None:
            try:
                results = _results(calls)
            finally:
                silence = self._relay(mailbox, self._stop.is_set() or growing)
            if results is None and silence > _SILENCE_SECONDS + self._cluster.wait_seconds:
                raise _Failure("they went silent")
            if size < self._plan.most:
                fitted = fitted if self._plan.size() > size else time.monotonic()
                growing = growing or time.monotonic() - fitted > _GROW_SECONDS
        if not isinstance(results[0], Stopped):
            return results[0]
        if self._stop.is_set():
            raise results[0]
        raise _Resize if growing else _Failure("a worker got SIGTERM, and all of them saved a checkpoint")

    def _relay(self, mailbox: Any, stop: bool) -> float:
        """Trades news with the leader, and returns how long it has been silent."""
        events, silence = ray.get(mailbox.collect.remote(stop))
        for event in events:
            if isinstance(event, Tick) and event.step > self._furthest:
                self._furthest, self._restarts = event.step, 0
            self._show(event)
        self._idle_since, self._said = time.monotonic(), set()
        return float(silence or 0)

    def _count(self, cause: str) -> None:
        if self._stop.is_set():
            raise Stopped("Stopped while a worker failed. The same command resumes the last checkpoint.")
        self._restarts += 1
        if self._restarts > self._cluster.max_restarts:
            raise UserError(
                f"The workers failed {self._restarts} times without getting further, and cluster.max_restarts is "
                f"{self._cluster.max_restarts}. The last cause:\n{cause}"
            )
        self._show(Note(f"Restarting the workers from the last checkpoint: {cause.splitlines()[0]}"))

    def _wait_for_workers(self) -> None:
        if self._stop.is_set():
            raise Stopped("Stopped while no worker was running. The same command carries on.")
        overdue = time.monotonic() - self._idle_since > self._cluster.wait_seconds
        if self._plan.room() < self._plan.fewest:
            if overdue:
                raise UserError(
                    f"{_shortage(self._plan)} Add nodes, lower cluster.workers or cluster.min_workers, or raise "
                    "cluster.wait_seconds to give an autoscaler time."
                )
            text = f"{_shortage(self._plan)} Waiting up to {self._cluster.wait_seconds:g} s for nodes."
        elif overdue:
            text = "Still waiting for workers: other jobs hold the cluster's resources, or nodes are setting up."
        else:
            return
        if text not in self._said:
            self._said.add(text)
            self._show(Note(text))
