"""Measures speed on one GPU. Run benchmarks/gpu.py first, which checks the results.

    python benchmarks/gpu_targets.py ML_1M [LOG...] [--only PART...]

With `--device cpu --quick` it runs at toy sizes, which shows only that it works.
"""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from ours import history_of, quietly, settings_of
from torch import nn

from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.launch.in_process import lone_group
from seqrec_dist.ops.device import use_gpu
from seqrec_dist.prepare import prepare
from seqrec_dist.tables.sharded import initialise
from seqrec_dist.train import train
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.optim.engine import destroy_process_group
from seqrec_dist.training.step import Learner

PARTS = ("paper", "steps", "large", "catalog", "defaults")


def seconds_of(function, device: str, repeats: int) -> float:
    function()
    torch.get_device_module(device).synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - started) / repeats


def padded_epoch(users: int, items: int, device: str, repeats: int) -> float:
    """A plain SASRec of the paper's size with dense Adam, on padded batches that are on the device already."""
    layer = nn.TransformerEncoderLayer(50, 1, 50, 0.2, batch_first=True, norm_first=True)
    blocks, table, positions = (
        nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
        nn.Embedding(items, 50),
        nn.Embedding(200, 50),
    )
    adam = torch.optim.Adam(nn.ModuleList([blocks, table, positions]).to(device).parameters(), fused=True)
    inputs, positives, negatives = torch.randint(items, (3, 128, 200), device=device)
    mask = nn.Transformer.generate_square_subsequent_mask(200, device)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16):
            hidden = blocks(table(inputs) + positions.weight, mask, is_causal=True)
        loss = F.softplus(-(hidden * table(positives)).sum(2)) + F.softplus((hidden * table(negatives)).sum(2))
        adam.zero_grad()
        loss.mean().backward()
        adam.step()

    return seconds_of(step, device, repeats) * -(-users // 128)


def timed_steps(dataset: Dataset, group: Group, *arguments: str, most: int = 200) -> tuple[float, float, int]:
    """The seconds and targets of a step with its batch, and the steps of an epoch.

    The first steps of each of five epochs are timed. The first two of those meet the shapes, and do not count.
    """
    settings, device = settings_of(dataset, arguments), torch.get_device_module(group.device)
    batches = Batches(dataset, settings, group)
    learner = Learner(settings, dataset.manifest.items, batches.steps_per_epoch, group)
    initialise(learner.table, 0)
    count, seconds, targets = min(most, batches.steps_per_epoch), [], 0
    with closing(learner.engine):
        for first in range(0, 5 * batches.steps_per_epoch, batches.steps_per_epoch):
            device.synchronize()
            started, targets = time.perf_counter(), 0
            for step, batch in enumerate(batches.between(first, first + count), first):
                learner.step(batch, step)
                targets += batch.targets
            device.synchronize()
            seconds.append(time.perf_counter() - started)
        assert not learner.diverged()
    return median(seconds[2:]) / count, targets / count, batches.steps_per_epoch


class Bench:
    def __init__(self, logs: list[Path], folder: Path, device: torch.device, quick: bool) -> None:
        self.logs, self.folder, self.device, self.quick = logs, folder, device, quick
        self.repeats = 1 if quick else 50
        self.compiled = ["train.compile=false"] if quick else ["train.compile=false", "train.compile=true"]

    def dataset(self, log: Path) -> Dataset:
        return quietly(prepare, f"data.path={log}", f"out={self.folder / log.name}.dataset")

    def synthetic(self, name: str, users: np.ndarray, items: np.ndarray) -> Dataset:
        pq.write_table(pa.table({"user": users, "item": items}), self.folder / f"{name}.parquet")
        return self.dataset(self.folder / f"{name}.parquet")

    def step(self, dataset: Dataset, *arguments: str, most: int = 200) -> tuple[float, float, int]:
        try:
            return timed_steps(dataset, lone_group(self.device), *arguments, most=1 if self.quick else most)
        finally:
            destroy_process_group()

    def paper(self) -> Iterator[str]:
        dataset = self.dataset(self.logs[0])
        padded = padded_epoch(dataset.manifest.users, dataset.manifest.items, self.device.type, self.repeats)
        for compiled in self.compiled:
            seconds, _, steps = self.step(dataset, "sasrec-paper-ml1m", compiled)
            yield f"sasrec-paper-ml1m, {compiled}: {seconds * steps:.3f} s per epoch; padded PyTorch {padded:.3f} s"

    def steps(self) -> Iterator[str]:
        cases = [(log, ()) for log in self.logs]
        cases += [(self.logs[0], (choice,)) for choice in ("model.name=dt4sr", "model.name=hstu")]
        for log, arguments in cases:
            seconds, targets, _ = self.step(self.dataset(log), *arguments, most=100)
            yield f"{' '.join([log.name, *arguments])}: {targets:,.0f} targets in {1e3 * seconds:.2f} ms"

    def large(self) -> Iterator[str]:
        users, dim, length = (64, 64, 64) if self.quick else (1536, 512, 1024)
        square = torch.randn(8 * length, 8 * length, dtype=torch.bfloat16, device=self.device)
        peak = 2 * len(square) ** 3 / seconds_of(lambda: square @ square, self.device.type, self.repeats)
        events = np.arange(users * (length + 3))
        dataset = self.synthetic("long", events // (length + 3), events % 3413)
        size = [f"model.dim={dim}", "model.layers=8", "model.heads=8", f"model.max_len={length}", "train.batch_size=64"]
        for compiled in self.compiled:
            seconds, targets, _ = self.step(dataset, "sasrec-paper-ml1m", *size, compiled)
            flops = targets * 8 * 6 * (5 * dim * dim + length * dim) / seconds  # attention counts as causal
            share = f"{flops / peak:.0%} of the measured {peak / 1e12:.0f} TFLOP/s"
            yield f"Width {dim}, 8 blocks, length {length}, {compiled}: {1e3 * seconds:.1f} ms, {share}"

    def catalog(self) -> Iterator[str]:
        every = np.arange(10_000 if self.quick else 50_000_000)
        seconds, targets, _ = self.step(self.synthetic("catalog", every // 10, every), most=100)
        yield f"{len(every):,} items: {targets:,.0f} targets in {1e3 * seconds:.2f} ms"

    def defaults(self) -> Iterator[str]:
        for log in self.logs:
            started, run = time.perf_counter(), self.folder / f"{log.name}.run"
            settings = [f"cluster.device={self.device.type}", "cluster.workers=1", *["train.max_steps=1"] * self.quick]
            ndcg = quietly(train, f"data.path={log}", f"run.dir={run}", *settings).metrics["test"]["full"]["ndcg@10"]
            seconds, history = time.perf_counter() - started, history_of(run)
            epochs = f"{len(history)} epochs of {median(record['train_seconds'] for record in history):.3f} s"
            yield f"No settings on {log.name}: {seconds:.1f} s in all, {epochs}, test NDCG@10 {ndcg:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="+", type=Path, help="MovieLens-1M, and any further logs")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        bench = Bench(options.logs, Path(folder), use_gpu(0) if options.device == "cuda" else CPU, options.quick)
        for part in options.only:
            for line in getattr(bench, part)():
                print(line, flush=True)


if __name__ == "__main__":
    main()
