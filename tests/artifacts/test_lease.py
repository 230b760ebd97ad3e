import subprocess
import sys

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
        assert folder.children() == [second.file]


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
        assert (folder.children(), said) == ([taken.file], [])


def test_a_job_on_another_host_is_known_by_its_heartbeat(folder, separate_hosts):
    with hold_lease(folder, print), pytest.raises(UserError, match="Another job"), hold_lease(folder, print):
        pass


def test_a_silent_job_on_another_host_is_replaced_and_may_write_no_more(folder, separate_hosts, monkeypatch):
    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0.2)
    silent = lease.Lease(folder / "silent.json")
    silent.file.write_json({"host": "elsewhere", "processes": "elsewhere", "pid": 1})
    with hold_lease(folder, print), pytest.raises(UserError, match="taken over"):
        silent.confirm()
