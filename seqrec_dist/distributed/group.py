"""The few `torch.distributed` calls that the project needs. With one worker each returns at once."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Group:
    """The workers of a run, as one of them sees them. `Group()` is a lone worker on the CPU.

    Tensors on the CPU travel over `host`, a gloo group, so that counts and ids never wait for a GPU.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = CPU
    host: Any = None
    timeout: timedelta = timedelta(minutes=30)

    @classmethod
    def join(
        cls, store: dist.Store, rank: int, size: int, device: torch.device, address: str, timeout: timedelta
    ) -> Self:
        """Starts `torch.distributed`. `address` is where the other workers can reach this one."""
        # Left alone, gloo takes whatever the host name resolves to, which is often loopback or a public address.
        for interface, addresses in psutil.net_if_addrs().items():
            if any(a.address == address and a.family in (socket.AF_INET, socket.AF_INET6) for a in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if size > 1 and hasattr(os, "SCHED_BATCH"):
            # gloo's socket thread spins on a lock if it wakes up and displaces the lock's holder. Threads under this
            # policy, which they inherit, do not displace others. With no idle core that makes collectives 5x as fast.
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        backend = dist.get_default_backend_for_device(device)
        if not dist.is_initialized():
            dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)
        group = cls(rank, size, device, timeout=timeout)
        return group if backend == "gloo" else group.twin()

    def twin(self) -> Self:
        """The same workers with a gloo group of their own, as a second thread needs."""
        if self.size == 1:
            return self
        return replace(self, host=dist.new_group(backend="gloo", timeout=self.timeout))

    @property
    def leads(self) -> bool:
        """Whether this is the worker that writes the shared files and talks to the driver."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Adds up every worker's `tensor`, in place."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self._carrier(tensor))
        return tensor

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrites every worker's `tensor` with the last one's."""
        if self.size > 1:
            dist.broadcast(tensor, self.size - 1, group=self._carrier(tensor))

    def total(self, *counts: int) -> Sequence[int]:
        """The sum over workers of each count."""
        return self.sum(torch.tensor(counts, dtype=torch.int64)).tolist() if self.size > 1 else counts

    def exchange(self, tensor: Tensor, send: list[int], receive: list[int]) -> Tensor:
        """All-to-all: worker `w` gets the next `send[w]` rows of `tensor` and gives `receive[w]` rows."""
        return self.start_exchange(tensor, send, receive)()

    def start_exchange(self, tensor: Tensor, send: list[int], receive: list[int]) -> Callable[[], Tensor]:
        """Starts an `exchange`, and returns a function that waits for its rows.

        On a GPU it stays in line with the other work, since NCCL can deadlock if two groups are in use at once.
        """
        if self.size == 1:
            return lambda: tensor
        received, carrier = tensor.new_empty((sum(receive), *tensor.shape[1:])), self._carrier(tensor)
        work = dist.all_to_all_single(
            received, tensor.contiguous(), receive, send, carrier, async_op=tensor.device == CPU
        )

        def arrived() -> Tensor:
            if work is not None:
                work.wait()
            return received

        return arrived

    def concatenate(self, tensor: Tensor, sizes: list[int]) -> Tensor:
        """Every worker's rows, in rank order. Worker `w` has `sizes[w]` of them."""
        if self.size == 1:
            return tensor
        return self.exchange(torch.cat([tensor] * self.size), [len(tensor)] * self.size, sizes)

    def gather(self, value: T) -> list[T]:
        """Every worker's Python object, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self.host)
        return values

    def _carrier(self, tensor: Tensor) -> Any:
        return self.host if tensor.device == CPU else None
