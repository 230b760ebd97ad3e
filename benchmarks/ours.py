"""Runs this project's verbs for the benchmarks, and reads the times that they record."""

import contextlib
import io
import json
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from seqrec_dist.config.given import read_given
from seqrec_dist.config.schema import Settings
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.runs.resolve import resolve
from seqrec_dist.train import train


def settings_of(dataset: Dataset, arguments: Sequence[str]) -> Settings:
    return resolve(read_given(arguments), dataset.manifest)


def quietly(function: Callable[..., Any], *arguments: Any, **settings: Any) -> Any:
    with contextlib.redirect_stdout(io.StringIO()):
        return function(*arguments, **settings)


def history_of(run: Path | str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in Path(run, "history.jsonl").read_text().splitlines()]


def epoch(data: object, *arguments: str, epochs: int = 3) -> dict[str, Any]:
    """The median `train_seconds` of some epochs, which includes reading Parquet, sampling and DeepSpeed."""
    with TemporaryDirectory() as run:
        settings = [f"data.path={data}", f"run.dir={run}", f"train.epochs={epochs}", f"eval.every_epochs={epochs}"]
        settings += ["train.refit=false"]
        quietly(train, *arguments, *settings, "eval.max_users=10", "eval.protocols=[sampled100]", "cluster.device=cpu")
        history = history_of(run)
    return history[0] | {"seconds": median(record["train_seconds"] for record in history)}


@contextlib.contextmanager
def pinned(cores: int) -> Iterator[Callable[..., Any]]:
    """Pins this process and all that it starts, and gives a way to call a function in a process that started so."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[:cores])
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield lambda function, *arguments, **settings: process.submit(function, *arguments, **settings).result()
    finally:
        os.sched_setaffinity(0, before)
