"""Runs RePlay on a prepared dataset, in an environment of its own: benchmarks/peers/.venv-replay, made once."""

import json
import subprocess
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seqrec_dist.config import load_settings
from seqrec_dist.data.dataset import Dataset, Reader

PEERS = Path(__file__).parent / "peers"


def replay_python() -> Path:
    venv = PEERS / ".venv-replay"
    if not (venv / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        for requirement in (f"torch=={version('torch').split('+')[0]}", "replay-rec[torch]==0.22.*"):
            subprocess.run([venv / "bin/pip", "install", "--quiet", requirement], check=True)
        (venv / "ready").touch()
    return venv / "bin/python"


def replay(python: Path, work: str, dataset: Dataset, recipe: str, repeats: int, threads: int) -> dict[str, Any]:
    """`work` is "train", on the training events, or "recommend", for every user's whole history."""
    reader = Reader(dataset, "train" if work == "train" else None)
    stored = reader.take(np.arange(len(reader)))
    events = stored.items.cut(0, stored.train_events) if work == "train" else stored.items
    settings = json.dumps(asdict(load_settings([recipe])) | {"work": work, "repeats": repeats, "threads": threads})
    with TemporaryDirectory() as folder:
        np.savez(f"{folder}/events.npz", items=events.values, offsets=events.offsets, catalog=dataset.manifest.items)
        output = subprocess.check_output([python, PEERS / "replay_sasrec.py", f"{folder}/events.npz", settings])
    return json.loads(output.splitlines()[-1])


def grow_catalog(dataset: Dataset, items: int, log: Path) -> None:
    """The same histories, plus a one-event user for each new item. Ids are the dataset's item numbers."""
    histories = pa.concat_arrays(
        [pq.read_table((dataset.folder / part.file).path)["items"].combine_chunks() for part in dataset.parts(None)]
    )
    new = np.arange(dataset.manifest.items, items)
    users = np.concatenate([pc.list_parent_indices(histories), len(histories) + new])
    pq.write_table(pa.table({"user": users, "item": np.concatenate([histories.flatten(), new])}), log)
