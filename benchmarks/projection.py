"""Counts a step's operations and bytes on the CPU, and projects its time on 1, 8 and 64 GPUs. Nothing is timed."""

from typing import Any

import torch
from ours import pinned, settings_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.launch.in_process import lone_group
from seqrec_dist.ops import linear
from seqrec_dist.tables.sharded import initialise
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.step import Learner

# Assumed: the bf16 rate that a GPU sustains, and what the host takes to launch an operator.
FLOPS, LAUNCH_SECONDS = 200e12, 10e-6
# Assumed: a GPU's bytes per second and a collective's latency, within a node of 8 and between nodes.
LINKS = {8: (200e9, 30e-6), 64: (12.5e9, 200e-6)}
WIDE = ["model.dim=512", "model.layers=8", "model.heads=8", "model.feed_forward=4", "model.projection=true"]
CASES = {
    "sasrec-paper, 512 Games histories": ("games", ["sasrec-paper", "train.batch_size=512"], 1),
    # Counted at a sixteenth of the batch, which a CPU's memory holds. Rows are scaled up too, an upper bound.
    "width 512, 8 blocks, 512 ML-1M histories": ("ml-1m", ["sasrec-paper-ml1m", *WIDE, "train.batch_size=32"], 16),
}


class _Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not operator.is_view
        return operator(*args, **(kwargs or {}))


def _count(dataset: Dataset, arguments: list[str]) -> tuple[int, int, int, int]:
    linear.USE_ONEDNN = False  # the counter knows PyTorch's own products only
    settings = settings_of(dataset, arguments)
    batches = Batches(dataset, settings, Group())
    learner = Learner(settings, dataset.manifest.items, batches.steps_per_epoch, lone_group(CPU))
    initialise(learner.table, 0)
    first, batch = batches.between(0, 2)
    learner.step(first, 0)
    with FlopCounterMode(display=False) as flops, _Launches() as launches:
        learner.step(batch, 1)
    dense = sum(map(torch.numel, learner.engine.weights().values()))
    return flops.get_total_flops(), launches.count, 4 * learner.table.width * len(batch.route.touched), 4 * dense


def project(datasets: dict[str, Dataset]) -> None:
    """A step is the longer of its arithmetic and its launches, plus three collectives that overlap with nothing."""
    for title, (data, arguments, scale) in CASES.items():
        with pinned(1) as call:
            flops, launches, rows, dense = call(_count, datasets[data], arguments)
        flops, rows = scale * flops, scale * rows
        alone = max(flops / FLOPS, launches * LAUNCH_SECONDS)
        print(f"\n{title} per GPU: {flops / 1e9:,.1f} GFLOP in {launches} operators,", end=" ")
        print(f"{rows / 1e6:.1f} MB of rows, {dense / 1e6:.2f} MB dense\n   1 GPU:  {1000 * alone:.1f} ms, projected")
        for gpus, (rate, latency) in LINKS.items():
            step = alone + 3 * latency + 2 * (rows + dense) * (gpus - 1) / gpus / rate
            print(f"  {gpus:2} GPUs: {1000 * step:.1f} ms, {gpus * alone / step:.1f}x the throughput, projected")
