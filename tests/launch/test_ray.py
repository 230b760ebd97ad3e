"""These start real Ray clusters on loopback. Most share one, since each start takes many seconds."""

import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests import custom
from tests.support import TINY, assert_same_run, command, run_command, wait_until, weights_of

RAY = str(Path(sys.executable).with_name("ray"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


@contextmanager
def running(arguments, environment=None):
    """Ends the process and its children, by id, if the test did not see it to its end."""
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit ignoring it
    with subprocess.Popen(arguments, env=environment, stdout=-1, stderr=-2, text=True, preexec_fn=heed) as process:
        try:
            yield process
        finally:
            for member in family(process.pid) if process.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


class Head:
    def __init__(self, process, environment, dashboard):
        self.process, self.environment, self.dashboard = process, environment, dashboard

    def workers(self):
        found = []
        for member in family(self.process.pid):
            with suppress(psutil.NoSuchProcess):
                found += [member] * " ".join(member.cmdline()).startswith("ray::SeqrecWorker")
        return found


@pytest.fixture(scope="module")
def head(private_machine):
    port, dashboard = free_port(), free_port()
    environment = os.environ | {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_worker_niceness": "0",
    }
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
    with TemporaryDirectory(prefix="ray-") as folder:  # short, since it holds sockets
        start = [RAY, "start", "--head", "--block", "--num-cpus=2", f"--port={port}", f"--dashboard-port={dashboard}"]
        start += [
            f"--temp-dir={folder}",
            "--object-store-memory=100000000",
            f"--dashboard-agent-listen-port={free_port()}",
        ]
        with running(start, environment) as process:
            assert any("Ray runtime started" in line for line in process.stdout)
            yield Head(process, environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"}, f"http://127.0.0.1:{dashboard}")


@pytest.fixture
def arguments(small_log):
    return [
        f"data.path={small_log}",
        *TINY,
        "model.dropout=0.3",
        "train.patience=0",
        "cluster.workers=2",
        "cluster.threads=1",
    ]


def newest_step(run):
    return max((int(marker.parent.name[5:]) for marker in run.glob("checkpoints/step-*/commit.json")), default=0)


def test_a_submitted_job_trains_with_half_of_the_table_on_each_worker(head, workers, arguments, tmp_path):
    submit = [RAY, "job", "submit", "--", "python", *command(*arguments, f"run.dir={tmp_path / 'run'}")[1:]]
    done = subprocess.run(
        submit, env=head.environment | {"RAY_ADDRESS": head.dashboard}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "table rows: 21 + 20" in done.stdout
    workers.train(2, tmp_path / "gloo", *arguments)
    assert_same_run(tmp_path / "run", tmp_path / "gloo")


@pytest.mark.slow
def test_killed_hung_and_terminated_workers_are_restarted(head, workers, arguments, tmp_path):
    arguments += ["train.epochs=25", "checkpoint.every_steps=3", "cluster.timeout_seconds=12", "cluster.max_restarts=3"]
    run = tmp_path / "run"
    with running(command(*arguments, f"run.dir={run}"), head.environment) as driver:
        harmed = set()
        for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
            wait_until(lambda: len(set(head.workers()) - harmed) == 2, driver)
            goal = newest_step(run) + 9
            wait_until(lambda goal=goal: newest_step(run) >= goal, driver)
            fresh = [worker for worker in head.workers() if worker not in harmed]
            harmed.update(fresh)
            fresh[-1].send_signal(number)
        output, _ = driver.communicate()
    assert driver.returncode == 0, output
    assert output.count("Restarting the workers") == 3
    assert "got SIGTERM" in output
    workers.train(2, tmp_path / "whole", *arguments)
    assert_same_run(run, tmp_path / "whole")


@pytest.mark.slow
def test_a_lone_worker_that_hangs_is_replaced(head, arguments, tmp_path):
    arguments += [f"run.dir={tmp_path}", "train.epochs=100000", "checkpoint.every_steps=3", "cluster.wait_seconds=3"]
    with running(command(*arguments, "cluster.workers=1"), head.environment) as driver:
        wait_until(lambda: newest_step(tmp_path), driver)
        (worker,) = head.workers()
        worker.suspend()
        assert any("they went silent" in line for line in driver.stdout)
        assert any("Resumed at step" in line for line in driver.stdout)
        wait_until(lambda: worker not in head.workers(), driver)
        driver.terminate()
        driver.communicate()
    assert driver.returncode == 75


@pytest.mark.slow
def test_workers_find_a_users_code_in_the_folder_where_the_command_ran(head, arguments, tmp_path):
    (tmp_path / "mine.py").write_text(Path(custom.__file__).read_text())
    seqrec = [Path(RAY).with_name("seqrec"), "train", *arguments, "model.name=mine:Recurrent", "loss.name=mine:hinge"]
    subprocess.run([*seqrec, "run.dir=run"], cwd=tmp_path, env=head.environment, check=True)
    assert "encoder.network.rnn.weight_hh_l0" in weights_of(tmp_path / "run")


@pytest.mark.slow
def test_a_users_error_fails_once_with_its_cause(head, arguments, tmp_path):
    done = run_command(*arguments, f"run.dir={tmp_path}", "train.lr=1e30", "model.temperature=0", env=head.environment)
    assert done.returncode == 1
    assert "turned NaN" in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stdout.count("Training sasrec") == 1


def test_a_cluster_that_is_too_small_says_so(head, arguments, tmp_path):
    arguments += [f"run.dir={tmp_path}", "cluster.workers=5", "cluster.wait_seconds=1"]
    done = run_command(*arguments, env=head.environment)
    assert done.returncode == 1
    assert "needs 5 workers with 1 CPU each, and the cluster has room for 2" in done.stderr


@pytest.mark.slow
def test_partitions_prepared_as_ray_tasks_equal_local_ones(head, small_log, tmp_path):
    code = "import sys; from seqrec_dist.data.build import builder; builder.PARTITION_EVENTS = 200\n"
    code += "from seqrec_dist.prepare import prepare; print(prepare(*sys.argv[1:]).manifest.fingerprint)"
    on_ray, local = (
        subprocess.check_output(
            [sys.executable, "-c", code, f"data.path={small_log}", f"out={tmp_path / name}"], env=environment, text=True
        )
        for name, environment in (("ray", head.environment), ("local", None))
    )
    assert "as Ray tasks" in on_ray
    assert "as Ray tasks" not in local
    assert on_ray.split()[-1] == local.split()[-1]


# `ray start` refuses to add a node to a cluster that listens on loopback only.
JOIN = """
import os, signal
from ray._private.node import Node
from ray._private.parameter import RayParams
settings = {"num_cpus": 1, "object_store_memory": 100_000_000, "dashboard_agent_listen_port": 0}
node = Node(RayParams(gcs_address=os.environ["RAY_ADDRESS"], node_ip_address="127.0.0.1", **settings), head=False)
signal.pause()
"""


@pytest.mark.slow
def test_a_run_starts_small_and_saves_to_grow_when_a_node_joins(head, arguments, tmp_path):
    arguments += [f"run.dir={tmp_path}", "cluster.workers=3", "cluster.min_workers=1", "train.epochs=100000"]
    with running(command(*arguments, "checkpoint.every_seconds=1000"), head.environment) as driver:
        assert any("on 2 workers" in line for line in driver.stdout)
        with running([sys.executable, "-c", JOIN], head.environment) as node:
            lines = list(takewhile(lambda line: "on 3 workers" not in line, driver.stdout))
            assert node.poll() is None, node.communicate()
            resumed = next(line for line in driver.stdout if "Resumed" in line)
            driver.terminate()
            driver.communicate()
    epochs = sum(line.startswith("epoch") and "valid" in line for line in lines)
    assert f"after {epochs} full epochs" in resumed, "no finished epoch was lost"
    assert driver.returncode == 75


@pytest.mark.slow
def test_a_local_ray_listens_on_loopback_only_and_saves_on_sigterm(arguments, tmp_path, tmp_path_factory):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    # Neither the caller's own import of Ray nor a TMPDIR too long for its sockets may get in the way.
    environment["TMPDIR"] = str(tmp_path_factory.mktemp("long" * 20))
    script = [sys.executable, "-c", "import ray; from seqrec_dist.cli import main; main()", "train"]
    with running([*script, *arguments, f"run.dir={tmp_path}", "train.epochs=100000"], environment) as driver:
        wait_until(lambda: (tmp_path / "history.jsonl").exists() and (tmp_path / "history.jsonl").read_text(), driver)
        members = family(driver.pid)
        pids = {member.pid for member in members}
        addresses = {c.laddr.ip for c in psutil.net_connections("tcp") if c.status == "LISTEN" and c.pid in pids}
        driver.terminate()
        output, _ = driver.communicate()
    assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
    assert driver.returncode == 75
    assert f"Stopped and saved at step {newest_step(tmp_path):,}" in output
    _, alive = psutil.wait_procs(members, timeout=30)
    assert [member for member in alive if member.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
def test_each_gpu_gets_a_worker_that_sees_all_of_its_nodes():
    root = Path(__file__).parents[2]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "5,3", "PYTHONPATH": str(root)}
    printed = subprocess.check_output([sys.executable, "-m", "tests.launch.fake_gpus"], env=environment, text=True)
    assert "[('3,5', '0'), ('3,5', '1')]" in printed


HANG_AT_EXIT = """
import os, sys, time
from seqrec_dist.launch.ray_connection import connect

class Actor:
    def hang_at_exit(self):
        sys.modules["__main__"].last = type("Last", (), {"__del__": lambda _, sleep=time.sleep: sleep(100)})()
        return os.getpid()

    def leave(self):
        ray.actor.exit_actor()

with connect():
    import ray
    actor = ray.remote(Actor).remote()
    print(ray.get(actor.hang_at_exit.remote()))
    ray.wait([actor.leave.remote()])
"""


@pytest.mark.slow
def test_a_local_ray_leaves_no_worker_behind_that_hung_on_its_way_out():
    pid = int(subprocess.check_output([sys.executable, "-c", HANG_AT_EXIT]))
    with suppress(psutil.NoSuchProcess):
        _, alive = psutil.wait_procs([psutil.Process(pid)], timeout=5)
        assert [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE] == []
