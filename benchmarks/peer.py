"""Runs a peer on a prepared dataset, in an environment of its own: benchmarks/peers/.venv-NAME, made once."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from ours import settings_of

from seqrec_dist.core.ragged import Ragged
from seqrec_dist.data.dataset import Dataset, Reader

PEERS = Path(__file__).parent / "peers"
REQUIREMENTS = {"RePlay": "replay-rec[torch]==0.22.*", "RecTools": "rectools[torch]==0.19.*"}


def _python(peer: str) -> Path:
    venv = PEERS / f".venv-{peer.lower()}"
    if not (venv / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        for requirement in (f"torch=={version('torch').split('+')[0]}", REQUIREMENTS[peer]):
            subprocess.run([venv / "bin/pip", "install", "--quiet", requirement], check=True)
        (venv / "ready").touch()
    return venv / "bin/python"


def run_peer(peer: str, work: str, dataset: Dataset, arguments: Sequence[str], steps: int | None) -> dict[str, Any]:
    """`work` is "train", an epoch on the training events, or "recommend", the top 10 for every user's whole history.

    With `steps`, and for RecTools always, an epoch's seconds are scaled up from some of its steps.
    """
    reader = Reader(dataset, "train" if work == "train" else None)
    stored = reader.take(np.arange(len(reader)))
    events = stored.items.cut(0, stored.train_events) if work == "train" else stored.items
    return _run(peer, dataset, events, asdict(settings_of(dataset, arguments)) | {"work": work, "steps": steps})


def learning_curve(peer: str, dataset: Dataset, seconds: float) -> list[tuple[float, float]]:
    """The training time so far and validation NDCG@10, after each epoch of a peer's own defaults within `seconds`."""
    reader = Reader(dataset, "valid")
    stored = reader.take(np.arange(len(reader)))
    targets = stored.items.values[stored.items.offsets[:-1] + stored.train_events]
    settings = {"work": "learn", "seconds": seconds}
    epochs = _run(peer, dataset, stored.items.cut(0, stored.train_events), settings)["epochs"]
    gains = 1 / np.log2(np.arange(10) + 2)
    return [(took, float(((np.array(lists) == targets[:, None]) @ gains).mean())) for took, lists in epochs]


def _run(peer: str, dataset: Dataset, events: Ragged, settings: dict[str, Any]) -> dict[str, Any]:
    settings = settings | {"threads": len(os.sched_getaffinity(0))}
    with TemporaryDirectory() as folder:
        np.savez(f"{folder}/events.npz", items=events.values, offsets=events.offsets, catalog=dataset.manifest.items)
        command = [_python(peer), PEERS / f"{peer.lower()}_sasrec.py", f"{folder}/events.npz", json.dumps(settings)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    if done.returncode:
        sys.exit(f"{peer} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def grow_catalog(dataset: Dataset, items: int, log: Path) -> None:
    """The same histories, plus a one-event user for each new item. Ids are the dataset's item numbers."""
    histories = pa.concat_arrays(
        [
            pq.read_table((dataset.folder / part.file).path)["items"].combine_chunks()
            for part in dataset.manifest.parts_of(None)
        ]
    )
    new = np.arange(dataset.manifest.items, items)
    users = np.concatenate([pc.list_parent_indices(histories), len(histories) + new])
    pq.write_table(pa.table({"user": users, "item": np.concatenate([histories.flatten(), new])}), log)
