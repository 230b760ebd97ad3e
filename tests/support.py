"""Logs, real gloo workers, and ways to read what a run wrote."""

import json
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
import time
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from dataclasses import fields
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
import torch.distributed as dist

import seqrec_dist
from seqrec_dist.config.given import read_given
from seqrec_dist.core.ragged import Ragged, offsets_of
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Manifest, Part
from seqrec_dist.distributed.group import CPU, Group
from seqrec_dist.distributed.messages import Note
from seqrec_dist.launch.in_process import lone_group
from seqrec_dist.prepare import prepare
from seqrec_dist.runs.opening import open_run
from seqrec_dist.runs.resolve import preview, resolve
from seqrec_dist.training import loop
from seqrec_dist.training.worker import work

TINY = ("model.dim=8", "model.max_len=6", "model.dropout=0", "train.batch_size=16", "train.epochs=2")
TINY += ("model.layers=2", "model.heads=1", "model.temperature=0.08", "train.windows=false", "train.refit=false")
# Adam's update hardly depends on the gradient's scale. With this epsilon it is proportional to it, as SGD's is.
LIKE_SGD = ("train.eps=1", "train.lr=0.1", "train.weight_decay=0", "train.average_epochs=0")


def sequences(lengths, times=None):
    """Lists of these lengths, whose values do not matter."""
    return Ragged(
        np.zeros(sum(lengths), np.int64),
        offsets_of(np.array(lengths, np.int64)),
        {} if times is None else {"times": times},
    )


def write_log(path, histories):
    rows = (f"u{user},i{item},{time}\n" for user, items in enumerate(histories) for time, item in enumerate(items))
    Path(path).write_text("user,item,time\n" + "".join(rows))
    return path


def prepared(log, *arguments):
    return prepare(f"data.path={log}", f"out={tempfile.mkdtemp(dir=Path(log).parent, prefix='.out')}", *arguments)


def previewed(arguments):
    """The settings as far as they are known without a log."""
    return preview(read_given(arguments))


def resolved(manifest, *arguments):
    """The settings of a new run with these arguments."""
    return resolve(read_given(arguments), manifest)


def manifest_of(users, items, train_events):
    """The manifest of a log of this size, in which every user has training, validation and test targets."""
    unused = dict.fromkeys(field.name for field in fields(Manifest))
    sizes = {"users": users, "items": items, "train_events": train_events, "settings": {"split": "leave_one_out"}}
    sizes |= {"events": train_events + 2 * users, "returns": {}, "codings": {}}
    return Manifest(**unused | sizes | {"parts": [Part("", users, train_events, 1, ["train", "valid", "test"])]})


def item_ids(dataset):
    return pq.read_table(dataset.catalog.file.path)["item_id"].to_pylist()


def stored_users(dataset):
    return [
        row for part in dataset.manifest.parts for row in pq.read_table((dataset.folder / part.file).path).to_pylist()
    ]


def histories_of(dataset):
    """{user id: item ids in order}, read without the package's reader."""
    ids = item_ids(dataset)
    return {row["user_id"]: [ids[index] for index in row["items"]] for row in stored_users(dataset)}


def weights_of(run):
    folder = Location.parse(run) / "model"
    table = [safetensors.torch.load(file.read())["rows"] for file in folder.children() if file.name.startswith("table")]
    return safetensors.torch.load((folder / "dense.safetensors").read()) | {"table": torch.cat(table)}


def served_scores(run):
    """What tells one served model from another: its best scores after the first of its item ids."""
    model = seqrec_dist.load(run)
    return model.recommend([[min(model.item_ids)]])[0].scores


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def unpacked(name, folder):
    """`folder`, with the content of an archive in `stored/`."""
    with tarfile.open(Path(__file__).with_name("stored") / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def history_of(run):
    return [json.loads(line) for line in (Location.parse(run) / "history.jsonl").read().splitlines()]


def metrics_of(run):
    return (Location.parse(run) / "metrics.json").read_json()


def assert_same_run(run, expected, tolerance=0.0):
    torch.testing.assert_close(weights_of(run), weights_of(expected), rtol=0, atol=tolerance)
    got, wanted = history_of(run), history_of(expected)
    assert [(r["epoch"], r["step"], r["targets"]) for r in got] == [
        (r["epoch"], r["step"], r["targets"]) for r in wanted
    ]
    torch.testing.assert_close([r["loss"] for r in got], [r["loss"] for r in wanted], rtol=0, atol=tolerance)


def command(*arguments, verb="train"):
    return [sys.executable, "-m", f"seqrec_dist.{verb}", *map(str, arguments)]


def run_command(*arguments, verb="train", **options):
    return subprocess.run(command(*arguments, verb=verb), capture_output=True, text=True, check=False, **options)


def wait_until(condition, process):
    """Fails if the process ends first. The suite's time-out bounds the wait."""
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)


class Recorder:
    """A link that keeps the notes, and asks to stop when it has been asked about `stop_at` steps."""

    def __init__(self, stop_at=None):
        self.notes, self.steps, self.stop_at = [], 0, stop_at

    def send(self, event):
        if isinstance(event, Note):
            self.notes.append(event.text)

    def stop_requested(self):
        self.steps += 1
        return self.stop_at is not None and self.steps > self.stop_at


_group = None


def _join(file, rank, size, take_device):
    global _group
    torch.set_num_threads(1)
    device = take_device(rank) if take_device else CPU
    _group = Group.join(dist.FileStore(file, size), rank, size, device, "127.0.0.1", timedelta(seconds=60))


def _call(function, *arguments):
    return function(_group, *arguments)


def _work(group, job, stop_at):
    link = Recorder(stop_at if group.rank == group.size - 1 else None)
    with pytest.MonkeyPatch.context() as patch:
        if stop_at is not None:
            patch.setattr(loop, "POOLING_SECONDS", 0)  # so that the run stops at that very step
        work(job, group, link)
    return "\n".join(link.notes)


def _task(group, task):
    return task.run(group, Recorder())


class Workers:
    """Groups of worker processes. They are started once, since importing torch and DeepSpeed is slow.

    Each gets its device from `take_device(rank)`. Without that they are on the CPU, and a lone one is this process.
    """

    def __init__(self, take_device=None):
        self._take_device = take_device
        self._pools, self._folder = {}, tempfile.TemporaryDirectory()

    def run(self, size, function, *arguments):
        """What `function(group, *arguments)` returns on each of `size` workers."""
        if size == 1 and not self._take_device:
            return [function(lone_group(CPU), *arguments)]
        if size not in self._pools:
            file, spawn = tempfile.mkdtemp(dir=self._folder.name) + "/store", multiprocessing.get_context("spawn")
            self._pools[size] = [
                ProcessPoolExecutor(1, spawn, _join, (file, rank, size, self._take_device)) for rank in range(size)
            ]
        futures = [pool.submit(_call, function, *arguments) for pool in self._pools[size]]
        failed = [future for future in wait(futures, return_when=FIRST_EXCEPTION).done if future.exception()]
        if failed and wait(futures, timeout=5).not_done:  # the others are stuck in a collective
            self._end(self._pools.pop(size))
        return [future.result() for future in failed + futures]

    def train(self, size, run, *arguments, stop_at=None):
        """Trains as the verb does, but on these workers instead of Ray's. Returns the notes."""
        with open_run(read_given([*map(str, arguments), f"run.dir={run}"]), say=lambda text: None) as opened:
            opened.start()
            return self.work(size, opened.job, stop_at)

    def work(self, size, job, stop_at=None):
        return self.run(size, _work, job, stop_at)[0]

    def launch(self, size):
        """Stands in for the launcher: runs a verb's task on these workers instead of Ray's."""
        return lambda task, *_, **__: self.run(size, _task, task)[0]

    def _end(self, pools):
        for pool in pools:
            for process in pool._processes.values():
                process.kill()
            pool.shutdown()

    def close(self):
        for pools in self._pools.values():
            self._end(pools)
        self._folder.cleanup()
