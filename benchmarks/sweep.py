"""Times every model, loss, verb and Python method on logs of several shapes, to find the worst gap."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ours import epoch, pinned, quietly

import seqrec_dist
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.evaluate import evaluate
from seqrec_dist.export import export
from seqrec_dist.models.settings import MODELS
from seqrec_dist.objectives.settings import LOSSES
from seqrec_dist.prepare import prepare
from seqrec_dist.recommend import recommend

_RANDOM = np.random.default_rng(0)
# Each user's number of events, and the number of items.
SHAPES = {
    "small": (_RANDOM.integers(3, 20, 1000), 300),
    "short": (np.full(40_000, 4), 30_000),
    "long": (_RANDOM.integers(150, 400, 1000), 5000),
    "skewed": ((3 * _RANDOM.pareto(1.1, 20_000) + 1).astype(int).clip(max=20_000), 200_000),
}
SIZE = ("model.dim=64", "model.layers=2", "model.heads=2", "model.max_len=200", "train.batch_size=128")
SIZE += ("train.refit=false",)
NEGATIVES = {"sampled_softmax": 1024, "gbce": 256}


def _timed(function: Callable[..., Any], *arguments: Any, **settings: Any) -> float:
    started = time.perf_counter()
    quietly(function, *arguments, **settings)
    return time.perf_counter() - started


def _write_log(lengths: np.ndarray, items: int, file: Path) -> None:
    users = np.repeat(np.arange(len(lengths)), lengths)
    drawn = (items * np.random.default_rng(1).random(len(users)) ** 2).astype(int)
    pq.write_table(pa.table({"user": users, "item": drawn, "time": 1_700_000_000 + 60 * np.arange(len(users))}), file)


def _measure(shape: str, folder: Path) -> dict[str, float]:
    _write_log(*SHAPES[shape], folder / "log.parquet")
    data, run, times = folder / "data", f"run.dir={folder / 'run'}", {}
    times["prepare, s"] = _timed(prepare, f"data.path={folder / 'log.parquet'}", f"out={data}")
    variants = [*((model, "bce") for model in MODELS), *(("sasrec", loss) for loss in LOSSES if loss != "bce")]
    for model, loss in variants:
        settings = [f"model.name={model}", f"loss.name={loss}"]
        settings += [f"loss.negatives={NEGATIVES[loss]}"] if loss in NEGATIVES else []
        steps = 2 if loss == "softmax" else 8 if shape == "long" else 40
        result = epoch(data, *SIZE, *settings, f"train.max_steps={steps}", "train.precision=fp32", epochs=1)
        times[f"{model} with {loss}, µs per target"] = 1e6 * result["seconds"] / result["targets"]
    times["fit, 8 steps and all metrics, s"] = _timed(seqrec_dist.fit, data, *SIZE, run, "train.max_steps=8")
    times["evaluate, s"] = _timed(evaluate, run)
    times["recommend, s"] = _timed(recommend, run, f"out={folder / 'lists'}")
    times["export, s"] = _timed(export, run, f"out={folder / 'export'}")
    times["load, s"], model = _timed(seqrec_dist.load, folder / "run"), seqrec_dist.load(folder / "run")
    history = model.item_ids[: int(SHAPES[shape][0].mean())]
    for name, argument in (("recommend", [history]), ("similar_items", history[:1]), ("attention", history)):
        times[f"model.{name}, ms"] = 1000 * median(_timed(getattr(model, name), argument) for _ in range(30))
    return times


def sweep() -> None:
    columns = []
    with pinned(1) as call:
        for shape in SHAPES:
            with TemporaryDirectory() as folder:
                columns.append(call(_measure, shape, Path(folder)))
    print(f"\n{'One core':44}" + "".join(f"{shape:>9}" for shape in SHAPES))
    for name in columns[0]:
        print(f"{name:44}" + "".join(f"{column[name]:9.2f}" for column in columns), flush=True)


def lengths() -> None:
    print("\nsasrec-paper on one core, at about 8,000 targets per step")
    with pinned(1) as call, TemporaryDirectory() as folder:
        for length in (10, 50, 200, 1000):
            _write_log(np.full(80_000 // length, length + 3), 10_000, Path(folder, "log.parquet"))
            size = [f"model.max_len={length}", f"train.batch_size={8000 // length}"]
            result = call(epoch, Path(folder, "log.parquet"), "sasrec-paper", *size)
            print(f"  length {length:4}: {1e6 * result['seconds'] / result['targets']:5.1f} µs per target", flush=True)


def towers(dataset: Dataset, rounds: int) -> None:
    """DT4SR's two towers together are as wide as SASRec. Each has as many heads as it."""
    for layers in (1, 2):
        models = {"dt4sr": (32, 2), "sasrec": (64, 2)}
        seconds: dict[str, list[float]] = {name: [] for name in models}
        with pinned(1) as call:
            for _ in range(rounds):
                for name, (dim, heads) in models.items():
                    size = [f"model.dim={dim}", f"model.heads={heads}", f"model.layers={layers}", "model.temperature=0"]
                    seconds[name].append(
                        call(epoch, dataset.folder, "dt4sr-paper", f"model.name={name}", *size)["seconds"]
                    )
        dt4sr, sasrec = map(median, seconds.values())
        print(
            f"\nGames, {layers} block(s), width 64: DT4SR {dt4sr:.2f} s, SASRec {sasrec:.2f} s: {dt4sr / sasrec:.2f}x"
        )


def start_up(log: Path, rounds: int) -> None:
    def seconds(*arguments: str, until: str | None = None) -> float:
        command = [sys.executable, "-u", "-m", "seqrec_dist.train", *arguments, "train.refit=false"]
        with TemporaryDirectory() as run:
            started = time.perf_counter()
            process = subprocess.Popen([*command, f"run.dir={run}"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            reached = [time.perf_counter() for line in process.stdout if until and line.startswith(until.encode())]
            process.wait()
            return (reached[0] if until else time.perf_counter()) - started

    one_step = ("sasrec-paper", f"data.path={log}", "train.max_steps=1", "eval.max_users=10")
    print()
    for name, arguments, until in (
        ("--help", ["--help"], None),
        ("A mistyped setting", ["train.epoks=3"], None),
        ("From the raw Games log through the first step and its validation", one_step, "Saving"),
    ):
        print(f"{name}: {median(seconds(*arguments, until=until) for _ in range(rounds)):.2f} s", flush=True)
