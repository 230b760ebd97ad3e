"""A job that loses its lease in the middle of a commit."""

from contextlib import closing

import pytest

from seqrec_dist.artifacts.lease import Lease
from seqrec_dist.core.storage import Location
from seqrec_dist.distributed.group import CPU
from seqrec_dist.errors import UserError
from seqrec_dist.launch.in_process import lone_group
from seqrec_dist.training.checkpoints.store import MARKER, Store


@pytest.fixture
def lease(tmp_path):
    held = Lease(Location.parse(tmp_path / "leases/mine.json"))
    held.file.write("{}")
    return held


@pytest.fixture
def store(tmp_path, lease):
    with closing(Store(Location.parse(tmp_path / "checkpoints"), lone_group(CPU), lease)) as opened:
        yield opened


def write_two_files(folder):
    for name in "ab":
        (folder / name).write_text(name)


def test_no_further_file_is_uploaded(store, lease, monkeypatch):
    move_to = Location.move_to
    monkeypatch.setattr(Location, "move_to", lambda file, target: (move_to(file, target), lease.remove()))
    store.commit("step-1", write_two_files, {}, then=lambda: None)
    with pytest.raises(UserError, match="taken over"):
        store.wait()
    assert [file.name for file in (store.root / "step-1").files()] == ["a"]


def test_nothing_is_pruned(store, lease):
    store.commit("step-1", write_two_files, {}, then=lambda: None)
    store.commit("step-2", write_two_files, {}, then=lambda: (lease.remove(), store.remove("step-1")))
    with pytest.raises(UserError, match="taken over"):
        store.wait()
    assert [file.name for file in (store.root / "step-1").files()] == ["a", "b", MARKER]
