"""What each worker on Ray does. The driver loads this module too, so torch is imported only where it is used."""

import os
import signal
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import ray

from seqrec_dist.distributed.messages import Event
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.launch.ray_connection import restore_home, usable_cores
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.task import Task

if TYPE_CHECKING:
    from seqrec_dist.distributed.group import Group

POLL_SECONDS = 0.5


@dataclass(frozen=True, order=True)
class Seat:
    """Where a worker runs. If it comes to lead, the others meet it at `address` and `port`."""

    node: str
    gpu: str | None
    address: str
    port: int


class Mailbox:
    """An actor that passes the leading worker's news to the driver, and the driver's wish to stop to the leader."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._heard: float | None = None
        self._stop = False

    def post(self, events: list[Event]) -> bool:
        """Takes the leader's news, and tells whether to stop."""
        self._events += events
        self._heard = time.monotonic()
        return self._stop

    def collect(self, stop: bool) -> tuple[list[Event], float | None]:
        """The news since the last call, and the seconds since the leader was in touch, if it ever was."""
        events, self._events, self._stop = self._events, [], stop
        return events, None if self._heard is None else time.monotonic() - self._heard


class _Link:
    """A worker's line to the driver. The leader uses it on a thread, so that training never waits for Ray."""

    def __init__(self, mailbox: Any, leads: bool, terminated: threading.Event) -> None:
        self._mailbox = mailbox
        self._terminated = terminated
        self._outbox = deque[Event]()
        self._closed = threading.Event()
        self._driver_stops = False
        self._thread = threading.Thread(target=self._relay, daemon=True) if leads else None
        if self._thread:
            self._thread.start()

    def send(self, event: Event) -> None:
        if self._thread:
            self._outbox.append(event)

    def stop_requested(self) -> bool:
        return self._driver_stops or self._terminated.is_set()

    def _relay(self) -> None:
        closed = False
        while not closed:
            closed = self._closed.wait(POLL_SECONDS)
            events = [self._outbox.popleft() for _ in range(len(self._outbox))]
            self._driver_stops = ray.get(self._mailbox.post.remote(events))

    def close(self) -> None:
        """Returns once all news has reached the mailbox."""
        self._closed.set()
        if self._thread:
            self._thread.join()


class SeqrecWorker:
    """An actor that runs one task. Process lists show it as `ray::SeqrecWorker`."""

    def __init__(self) -> None:
        restore_home()
        self._terminated = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: self._terminated.set())
        # Left to open its own socket, torch would listen on every interface.
        self._address = ray.util.get_node_ip_address()
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        self._listener = socket.create_server((self._address, 0), family=family)

    def seat(self) -> Seat:
        context = ray.get_runtime_context()
        gpu = next(iter(context.get_accelerator_ids().get("GPU", ())), None)
        return Seat(context.get_node_id(), gpu, self._address, self._listener.getsockname()[1])

    def run(self, task: Task, cluster: ClusterSettings, seats: list[Seat], mailbox: Any) -> Any:
        """Runs `task` beside the workers in `seats`, which are in the order of rank.

        A `UserError` or `Stopped` is returned, so that the driver gets it as it is.
        """
        rank = seats.index(self.seat())
        link = _Link(mailbox, rank == 0, self._terminated)
        try:
            result = task.run(self._join(rank, seats, cluster), link)
            return result if rank == 0 else None
        except (UserError, Stopped) as end:
            return end
        finally:
            link.close()

    def _join(self, rank: int, seats: list[Seat], cluster: ClusterSettings) -> "Group":
        own, leader = seats[rank], seats[0]
        neighbours = [seat for seat in seats if seat.node == own.node]
        if own.gpu is not None:  # Ray shows a worker its own GPU alone, but NCCL needs to see the node's others
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(str(seat.gpu) for seat in neighbours)
        import torch
        import torch.distributed as dist

        from seqrec_dist.distributed.group import CPU, Group
        from seqrec_dist.ops.device import use_gpu

        node = next(node for node in ray.nodes() if node["NodeID"] == own.node)
        cores = min(int(node["Resources"]["CPU"]), usable_cores())
        torch.set_num_threads(cluster.threads or max(cores // len(neighbours), 1))
        device = CPU if own.gpu is None else use_gpu(neighbours.index(own))
        timeout = timedelta(seconds=cluster.timeout_seconds)
        listening = self._listener.detach() if rank == 0 else None
        self._listener.close()
        store = dist.TCPStore(leader.address, leader.port, len(seats), rank == 0, timeout, master_listen_fd=listening)
        return Group.join(store, rank, len(seats), device, own.address, timeout)
