"""Whole runs whose folder and data are in S3 or in Google Cloud Storage."""

import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from seqrec_dist.core.storage import Location
from seqrec_dist.errors import Stopped
from tests.stores import uri_of
from tests.support import LIKE_SGD, TINY, assert_same_run, command, run_command, wait_until

pytestmark = pytest.mark.slow
OUTAGE_SECONDS = 60


def checkpoints_of(run):
    """The steps that have any file left, found without the listing of folders that is under test."""
    found = (re.match(r"checkpoints/step-(\d+)/", file.relative_to(run)) for file in run.files())
    return sorted({int(match[1]) for match in found if match})


@contextmanager
def outage(server, starts):
    """Answers every request with 503 for a minute, from the first for which `starts` holds.

    A run waits at that one request. So one of each kind is made beside it, and must succeed too.
    """
    bucket, refused, results, end = server.new_bucket(), [], [], None
    for name in ("listed/a/file", "read", "removed/file"):
        (bucket / name).write("old")
    code = f"from seqrec_dist.core.storage import Location; print(Location.parse({str(bucket / 'read')!r}).read())"
    calls = [
        (bucket / "read").read,
        (bucket / "listed").children,
        lambda: (bucket / "written").write("new"),
        (bucket / "removed").remove,
        lambda: subprocess.check_output([sys.executable, "-c", code]),  # a process that has not connected yet
    ]

    def refuse(request):
        nonlocal end
        if end is None and starts(request):
            end = time.monotonic() + OUTAGE_SECONDS
            results.extend(threads.submit(call) for call in calls)
        if end and time.monotonic() < end:
            refused.append(request.full_path)
            return 503
        return None

    with server.failing(refuse), ThreadPoolExecutor(len(calls)) as threads:
        yield refused
    assert [result.result() for result in results] == [b"old", [bucket / "listed/a"], None, None, b"b'old'\n"]
    assert bucket.files() == [bucket / name for name in ("listed/a/file", "read", "written")]


def test_a_run_with_its_data_in_a_store_resumes_on_more_workers(workers, server, small_log, tmp_path):
    bucket = server.new_bucket(proxied=False)
    arguments = [*TINY, *LIKE_SGD, "train.zero_stage=2", "checkpoint.every_steps=2", "checkpoint.keep=2"]
    workers.train(1, tmp_path, f"data.path={small_log}", *arguments)
    Location.parse(small_log).copy_to(bucket / "logs/day 1.csv")
    done = run_command(f"data.path={bucket / 'logs/*.csv'}", f"out={bucket / 'dataset'}", verb="prepare")
    assert done.returncode == 0, done.stderr
    run = bucket / "run"
    arguments.append(f"data.path={bucket / 'dataset'}")
    with pytest.raises(Stopped):
        workers.train(2, run, *arguments, stop_at=7)
    (run / "checkpoints/step-000000007/table/__0_0.distcp").write("torn")
    assert "Resumed at step 6" in workers.train(3, run, *arguments)
    assert_same_run(str(run), tmp_path, tolerance=1e-5)
    assert checkpoints_of(run) == [8, 10]


@pytest.mark.timeout(900)  # Google's client may pause for minutes
def test_train_stops_resumes_prunes_and_outlasts_a_minute_of_503s(server, bucket, small_log, tmp_path):
    run, log, local = bucket / "run", bucket / "log.csv", tmp_path / "run"
    Location.parse(small_log).copy_to(log)
    arguments = [*TINY, "train.epochs=8", "train.patience=0", "train.refit=true"]
    arguments += ["checkpoint.every_steps=4", "checkpoint.keep=2"]

    def start():
        words = command(f"data.path={log}", f"run.dir={run}", *arguments)
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    with start() as first:
        wait_until(lambda: checkpoints_of(run), first)
        first.send_signal(signal.SIGTERM)
        printed = first.communicate()[0]
    assert first.returncode == 75, printed
    step = int(re.search(r"Stopped and saved at step (\d+)", printed)[1])

    def saves(request):
        return request.method in ("PUT", "POST") and "checkpoints" in request.full_path

    with outage(server, saves) as refused, start() as second:
        unbroken = run_command(f"data.path={small_log}", f"run.dir={local}", *arguments)
        printed = second.communicate()[0]
    assert (second.returncode, unbroken.returncode) == (0, 0), printed + unbroken.stderr
    assert sum("checkpoints" in path for path in refused) > 1, "the run tried again"
    assert f"Resumed at step {step}," in printed
    assert checkpoints_of(run) == [36, 40]
    assert_same_run(str(run), local)
    assert (run / "leases").files() == []
    for folder, out in ((run, bucket / "lists.csv"), (local, tmp_path / "lists.csv")):
        assert run_command(f"run.dir={folder}", f"out={out}", verb="recommend").returncode == 0
    assert (bucket / "lists.csv").read() == (tmp_path / "lists.csv").read_bytes()


def test_a_missing_bucket_is_named_without_a_traceback(server):
    done = run_command(f"run.dir={Location.parse(uri_of(server.scheme, 'no-such-bucket', server.port)) / 'run'}")
    assert done.returncode == 1
    assert "no-such-bucket" in done.stderr
    assert "Traceback" not in done.stderr
