"""Where a step's time goes, what its collectives carry, and how much a second worker gains."""

import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from functools import wraps
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
import torch.distributed as dist
from ours import epoch, pinned, settings_of

from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.models.model import Model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.ops.device import keep_freed_memory
from seqrec_dist.tables.sharded import ShardedTable, initialise
from seqrec_dist.tables.trainable import TrainableTable
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.optim.engine import Engine
from seqrec_dist.training.step import Learner

PHASES = {
    "reading, sampling and packing": (Batches, "_passes"),
    "fetching rows": (ShardedTable, "fetch"),
    "encoder, forward": (Model, "forward"),
    "loss with its gradient": (Objective, "forward"),
    "backward": (Engine, "backward"),
    "returning gradients": (TrainableTable, "collect"),
    "dense update": (Engine, "step"),
    "row update": (TrainableTable, "apply"),
    "the rest": (Learner, "step"),
}
# A collective is named after the nearest of these functions that called it.
CALLERS = {
    "send_to_owners": "ids and their counts",
    "_bursts": "number of targets",
    "fetch": "rows",
    "collect": "row gradients",
    "step": "dense gradients",
}


class Meter:
    """Adds up the calls, the bytes sent and the own time of wrapped functions."""

    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0.0])
        self._inner = 0.0

    def wrap(self, owner: Any, attribute: str, describe: Callable[..., tuple[str, int]]) -> None:
        function = getattr(owner, attribute)

        @wraps(function)
        def metered(*arguments: Any, **settings: Any) -> Any:
            name, size = describe(*arguments, **settings)
            outer, self._inner, started = self._inner, 0.0, time.perf_counter()
            result = function(*arguments, **settings)
            seconds = time.perf_counter() - started
            self.totals[name] = [
                a + b for a, b in zip(self.totals[name], (1, size, seconds - self._inner), strict=True)
            ]
            self._inner = outer + seconds
            return result

        setattr(owner, attribute, metered)


def _collective(tensor: torch.Tensor) -> tuple[str, int]:
    frame = sys._getframe()
    while frame.f_code.co_name not in CALLERS:
        frame = frame.f_back
    return f"collective: {CALLERS[frame.f_code.co_name]}", tensor.nbytes


def _meter(store: str, rank: int, size: int, dataset: Dataset, arguments: list[str]) -> dict[str, list[float]]:
    """Means per step over a second epoch. Batches are built in turn with the steps, so that no time overlaps."""
    torch.set_num_threads(1)
    keep_freed_memory()
    group = Group.join(dist.FileStore(store, size), rank, size, CPU, "127.0.0.1", timedelta(minutes=5))
    settings, meter = settings_of(dataset, arguments), Meter()
    batches = Batches(dataset, settings, group)
    steps = batches.steps_per_epoch
    learner = Learner(settings, dataset.manifest.items, steps, group)
    initialise(learner.table, 0)
    for name, (owner, attribute) in PHASES.items():
        meter.wrap(owner, attribute, lambda *_, name=name, **__: (name, 0))
    meter.wrap(dist, "all_reduce", lambda tensor, *_, **__: _collective(tensor))
    meter.wrap(dist, "all_to_all_single", lambda _, tensor, *__, **___: _collective(tensor))
    for first in (0, steps):
        meter.totals.clear()
        for step, batch in enumerate(batches.between(first, first + steps), first):
            learner.step(batch, step)
    return {name: [value / steps for value in totals] for name, totals in meter.totals.items()}


def dissect(title: str, dataset: Dataset, arguments: list[str], workers: int) -> None:
    with TemporaryDirectory() as folder, ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(_meter, f"{folder}/store", rank, workers, dataset, arguments) for rank in range(workers)]
        totals = [job.result() for job in jobs][0]  # noqa: RUF015
    print(f"\n{title}, {workers} worker(s): {1000 * sum(total[2] for total in totals.values()):.2f} ms per step")
    for name in [*PHASES, *sorted(set(totals) - set(PHASES))]:
        calls, size, seconds = totals[name]
        print(f"  {name:40}{1000 * seconds:7.2f} ms" + (f"{calls:6.2f} call(s){size:12,.0f} bytes" if size else ""))


def phases(datasets: dict[str, Dataset]) -> None:
    dissect("sasrec-paper on Games", datasets["games"], ["sasrec-paper"], 1)
    dissect("sasrec-paper-ml1m on ML-1M", datasets["ml-1m"], ["sasrec-paper-ml1m"], 1)


def two_workers(dataset: Dataset, rounds: int) -> None:
    """Through the `train` verb and Ray, with one thread and 512 sequences for each worker."""
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("Two workers need two cores.")
    seconds: dict[int, list[float]] = {1: [], 2: []}
    with pinned(2) as call:
        for _ in range(rounds):
            for workers, times in seconds.items():
                settings = [f"cluster.workers={workers}", "cluster.threads=1", f"train.batch_size={512 * workers}"]
                times.append(call(epoch, dataset.folder, "sasrec-paper", *settings, epochs=7)["seconds"])
    one, two = map(median, seconds.values())
    print(f"\nGames, 512 sequences per worker: an epoch takes {one:.2f} s on one, {two:.2f} s on two: {one / two:.2f}x")
    dissect("The same", dataset, ["sasrec-paper", "train.batch_size=1024"], 2)
