import subprocess
import sys
import threading

import pytest

from seqrec_dist.artifacts import lease
from seqrec_dist.artifacts.lease import hold_lease
from seqrec_dist.core.storage import Location
from seqrec_dist.errors import UserError


@pytest.fixture
def folder(tmp_path):
    return Location.parse(tmp_path / "leases")


@pytest.fixture
def separate_hosts(monkeypatch):
    hosts = iter(range(100))
    monkeypatch.setattr(lease, "_process_space", lambda: next(hosts))
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)


def test_a_second_job_is_refused_until_the_first_ends(folder):
    with hold_lease(folder, print) as first:
        with pytest.raises(UserError, match="Another job"), hold_lease(folder, print):
            pass
        first.confirm()
    with hold_lease(folder, print) as second:
        assert set(folder.children()) - {second.heartbeat} == {second.file}


def test_a_job_killed_on_this_host_is_not_waited_for(folder):
    code = f"""
import os
from seqrec_dist.core.storage import Location
from seqrec_dist.artifacts.lease import hold_lease
with hold_lease(Location.parse({folder.path!r}), print):
    os.kill(os.getpid(), 9)
"""
    subprocess.run([sys.executable, "-c", code], check=False)
    assert len(folder.children()) == 1
    said = []
    with hold_lease(folder, said.append) as taken:
        assert (set(folder.children()) - {taken.heartbeat}, said) == ({taken.file}, [])


def test_a_job_on_another_host_is_known_by_its_heartbeat(folder, separate_hosts):
    with hold_lease(folder, print), pytest.raises(UserError, match="Another job"), hold_lease(folder, print):
        pass


def test_a_silent_job_on_another_host_is_replaced_and_may_write_no_more(folder, separate_hosts, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.2)
    silent = lease.Lease(folder / "silent.json")
    silent.file.write_json({"host": "elsewhere", "processes": "elsewhere", "pid": 1})
    with hold_lease(folder, print), pytest.raises(UserError, match="taken over"):
        silent.confirm()


def test_a_beat_that_was_held_up_does_not_bring_a_lost_lease_back(folder, separate_hosts, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.1)
    held_up, released, landed = threading.Event(), threading.Event(), threading.Event()
    write = Location.write

    def write_the_first_beat_late(file, content):
        late = threading.current_thread() is not threading.main_thread() and not held_up.is_set()
        if late:
            held_up.set()
            released.wait()
        write(file, content)
        if late:
            landed.set()

    monkeypatch.setattr(Location, "write", write_the_first_beat_late)
    with hold_lease(folder, print) as first:
        held_up.wait()
        with hold_lease(folder, print) as second:
            released.set()
            landed.wait()
            with pytest.raises(UserError, match="taken over"):
                first.confirm()
            second.confirm()
    assert folder.children() == []


def test_a_beat_without_a_lease_is_removed_and_not_waited_for(folder):
    (folder / "gone.beat").write_json(1.0)
    said = []
    with hold_lease(folder, said.append):
        assert (said, (folder / "gone.beat").is_file()) == ([], False)


def test_a_job_that_beats_within_its_lease_file_is_known_to_live(folder, monkeypatch):
    holder = {"host": "elsewhere", "processes": "elsewhere", "pid": 1, "started": 0.0, "beat": 1.0}
    (folder / "old.json").write_json(holder)
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
    with (
        pytest.raises(UserError, match="Another job"),
        hold_lease(folder, say=lambda _: (folder / "old.json").write_json(holder | {"beat": 2.0})),
    ):
        pass
