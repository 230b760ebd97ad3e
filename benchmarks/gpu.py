"""Checks training on a GPU against the CPU, checks bf16 and fp16, and prints targets per second. Needs no Ray.

    python benchmarks/gpu.py [--device cuda] [--quick]

With `--device cpu` the same checks run on the CPU. The exit status is 1 if any of them fails.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import safetensors.numpy
import torch

from seqrec_dist.data.synthetic import synthetic_log
from seqrec_dist.train import train

# Users, items and mean length, after Amazon Games and MovieLens-1M.
SHAPES = {
    "sasrec-paper": (31_013, 23_715, 9),
    "dt4sr-paper": (31_013, 23_715, 9),
    "sasrec-paper-ml1m": (6040, 3416, 165),
}


@dataclass(frozen=True)
class Result:
    history: list[dict[str, Any]]
    metrics: dict[str, Any]
    weights: np.ndarray


def run(*settings: str) -> Result:
    with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        metrics = train(*settings, f"run.dir={folder}", "cluster.workers=1", "train.refit=false").metrics
        history = [json.loads(line) for line in Path(folder, "history.jsonl").read_text().splitlines()]
        files = [safetensors.numpy.load_file(file) for file in sorted(Path(folder, "model").glob("*.safetensors"))]
    return Result(history, metrics, np.concatenate([file[name].ravel() for file in files for name in sorted(file)]))


class Device:
    """A process for each device, since DeepSpeed serves only one in a process."""

    def __init__(self, name: str) -> None:
        self._name, self._process = name, ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def run(self, *settings: str) -> Result:
        return self._process.submit(run, *settings, f"cluster.device={self._name}").result()


def step_checks(device: Device, cpu: Device, stages: tuple[int, ...]) -> Iterator[tuple[str, bool]]:
    # With this epsilon Adam's update is proportional to the gradient, so that a wrong scale shows.
    step = ("model.dropout=0", "train.eps=1", "train.clip=0.1", "train.max_steps=1", "train.precision=fp32")
    step += ("eval.protocols=[full]",)
    for recipe in ("sasrec-paper", "dt4sr-paper"):
        start, expected = (cpu.run(recipe, *step, f"train.lr={lr}") for lr in (1e-30, 1))
        for stage in stages:
            got = device.run(recipe, *step, "train.lr=1", f"train.zero_stage={stage}", "train.accumulation=2")
            error = np.linalg.norm(got.weights - expected.weights) / np.linalg.norm(expected.weights - start.weights)
            gap = abs(got.metrics["test"]["full"]["mrr"] - expected.metrics["test"]["full"]["mrr"])
            yield (
                f"{recipe}, ZeRO {stage}: the step is off the CPU's by {error:.1e}, MRR by {gap:.1e}",
                error < 1e-3 and gap < 1e-3,
            )


def precision_checks(device: Device, models: tuple[str, ...], epochs: int) -> Iterator[tuple[str, bool]]:
    for model in models:
        settings = (f"model.name={model}", "model.dim=32", "model.layers=1", "train.lr=0.005", f"train.epochs={epochs}")
        settings += ("train.batch_size=64", f"eval.every_epochs={epochs}")
        exact = device.run(*settings, "train.precision=fp32").history[-1]["loss"]
        for precision in ("bf16", "fp16"):
            got = device.run(*settings, f"train.precision={precision}")
            loss, ndcg = got.history[-1]["loss"], got.metrics["test"]["full"]["ndcg@10"]
            popularity = got.metrics["baselines"]["popularity"]["full"]["ndcg@10"]
            text = f"{model}, {precision}: loss {loss:.3f} (fp32 {exact:.3f}), "
            text += f"NDCG@10 {ndcg:.3f} (popularity {popularity:.3f})"
            yield text, abs(loss / exact - 1) < 0.03 and ndcg > 5 * popularity


def speeds(device: Device, quick: bool) -> Iterator[str]:
    for recipe, (users, items, length) in list(SHAPES.items())[: 1 if quick else None]:
        with TemporaryDirectory() as folder:
            pq.write_table(synthetic_log(users // 100 if quick else users, items, length), f"{folder}/log.parquet")
            for precision in ("fp32", "bf16"):
                settings = (f"data.path={folder}/log.parquet", "train.epochs=3", "eval.max_users=100")
                epoch = min(
                    device.run(recipe, *settings, f"train.precision={precision}").history,
                    key=lambda e: e["train_seconds"],
                )
                seconds = epoch["train_seconds"]
                yield f"{recipe}, {precision}: {epoch['targets'] / seconds:,.0f} targets/s, {seconds:.2f} s per epoch"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--quick", action="store_true", help="fewer checks and tiny logs, whose speeds mean little")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here. --device cpu runs the checks without one.")
    os.environ.pop("RAY_ADDRESS", None)
    print("Device:", torch.cuda.get_device_name() if options.device == "cuda" else "CPU (no GPU is measured)")

    device, failed = Device(options.device), False
    stages, models = ((2,), ("sasrec",)) if options.quick else ((0, 1, 2, 3), ("sasrec", "dt4sr"))
    for checks in (
        step_checks(device, Device("cpu"), stages),
        precision_checks(device, models, 4 if options.quick else 12),
    ):
        for text, passed in checks:
            print("ok    " if passed else "FAILED", text, flush=True)
            failed |= not passed
    for line in speeds(device, options.quick):
        print(line, flush=True)
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
