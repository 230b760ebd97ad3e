"""Trains on two Ray nodes that share nothing but an S3 server, and destroys one of them mid-epoch.

    sudo unshare --net .venv/bin/python benchmarks/nodes.py

Each node has its own network, process ids, host name, home and temporary disk. Needs Linux, root and iproute2, and
an empty network namespace to build its bridge in. The job must finish by itself on the node that is left, and match
an unbroken run on one worker.
"""

import json
import logging
import os
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import safetensors.numpy
from moto.server import ThreadedMotoServer

from seqrec_dist.core.storage import Location
from seqrec_dist.data.synthetic import synthetic_log

BRIDGE, HEAD, OTHER = "10.77.0.1", "10.77.0.2", "10.77.0.3"
# With this epsilon Adam acts like SGD and rounding errors stay small, so that runs on different numbers of workers can
# be compared.
SETTINGS = ["model.dropout=0", "model.temperature=0", "train.eps=1", "train.lr=0.1", "train.epochs=3"]
SETTINGS += ["train.weight_decay=0", "train.batch_size=128", "model.dim=64", "loss.negatives=1024"]
SETTINGS += ["train.precision=fp32", "checkpoint.every_steps=20", "cluster.threads=1", "train.refit=false"]


def shell(command: str) -> None:
    subprocess.run(["sh", "-ec", command], check=True)


class Node:
    def __init__(self, name: str, address: str, disk: str) -> None:
        self.name, self.address = name, address
        setup = f"hostname {name}; mount -t tmpfs none {disk}; mount -t tmpfs none /dev/shm; ip link set lo up"
        setup += f"; echo '{{}}' > {disk}/ray_bootstrap_config.yaml; echo ready; exec sleep infinity"
        namespaces = ["--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._process = psutil.Popen(["unshare", *namespaces, "sh", "-ec", setup], stdout=subprocess.PIPE)
        self._process.stdout.readline()
        self._init = self._process.children()[0]
        self._environment = os.environ | {"HOME": disk, "TMPDIR": disk, "RAY_TMPDIR": disk}
        shell(f"ip link add {name} type veth peer eth0 netns {self._init.pid}; ip link set {name} master switch up")
        self.run("sh", "-ec", f"ip address add {address}/24 dev eth0; ip link set eth0 up").wait()

    def run(self, *command: str) -> subprocess.Popen[str]:
        enter = ["nsenter", f"--target={self._init.pid}", "--net", "--uts", "--pid", "--mount"]
        return subprocess.Popen([*enter, *command], env=self._environment, stdout=-1, stderr=-2, text=True)

    def start_ray(self, *options: str) -> None:
        common = ["--block", "--num-cpus=1", "--object-store-memory=100000000", f"--node-ip-address={self.address}"]
        self._ray = self.run("ray", "start", *common, *options)
        if not any("Ray runtime started" in line for line in self._ray.stdout):
            sys.exit(f"Ray did not start on {self.name}.")

    def destroy(self) -> None:
        """The cable goes first, so that peers get silence and not a closed connection."""
        if self._process.poll() is None:
            shell(f"ip link set {self.name} down")
            self._init.kill()
            self._process.wait()


def submit(head: Node, *settings: str) -> subprocess.Popen[str]:
    return head.run("ray", "job", "submit", "--", "python", "-m", "seqrec_dist.train", *SETTINGS, *settings)


def table(run: Location) -> np.ndarray:
    files = [file for file in (run / "model").children() if file.name.startswith("table")]
    return np.concatenate([safetensors.numpy.load(file.read())["rows"] for file in files])


def epochs(run: Location) -> list[tuple[int, int]]:
    return [(r["step"], r["targets"]) for r in map(json.loads, (run / "history.jsonl").read().splitlines())]


def main() -> None:
    if set(psutil.net_if_addrs()) - {"lo"}:
        sys.exit("Run this in an empty network namespace: see the top of this file.")
    for name in ("GLOO_SOCKET_IFNAME", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_ADDRESS"):
        os.environ.pop(name, None)
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        PYTHONUNBUFFERED="1",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled",
        AWS_ACCESS_KEY_ID="drill",
        AWS_SECRET_ACCESS_KEY="drill",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL=f"http://{BRIDGE}:9000",
        AWS_EC2_METADATA_DISABLED="true",
    )
    shell(f"ip link set lo up; ip link add switch up type bridge; ip address add {BRIDGE}/24 dev switch")
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    ThreadedMotoServer(BRIDGE, 9000, verbose=False).start()
    store = pafs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)
    store.create_dir("drill")
    pq.write_table(synthetic_log(users=20_000), "drill/log.parquet", filesystem=store)
    data, run, whole = (
        "data.path=s3://drill/log.parquet",
        Location.parse("s3://drill/run"),
        Location.parse("s3://drill/whole"),
    )

    with TemporaryDirectory(prefix="n") as disk, ExitStack() as cleanup:
        head, other = Node("head", HEAD, disk), Node("other", OTHER, disk)
        for node, options in ((head, ["--head"]), (other, [f"--address={HEAD}:6379"])):
            cleanup.callback(node.destroy)
            node.start_ray(*options)

        refusal, _ = submit(head, data, "cluster.workers=2", f"run.dir={disk}/run").communicate()
        told = next((line for line in refusal.splitlines() if "cannot see run.dir" in line), None)
        print("With run.dir on the head's own disk:", told or f"NOT REFUSED\n{refusal}", flush=True)

        job = submit(head, data, "cluster.workers=2", "cluster.min_workers=1", f"run.dir={run}")
        while not (run / "checkpoints/step-000000200/commit.json").is_file() and job.poll() is None:
            time.sleep(0.1)
        other.destroy()
        killed, lines = time.monotonic(), []
        for line in job.stdout:
            lines.append(line)
            print(line, end="")
            if "Resumed at" in line:
                print(f"({time.monotonic() - killed:.0f} s after the node was destroyed)")
        survived = job.wait() == 0 and all(
            text in "".join(lines) for text in ("on 2 workers", "on 1 worker", "Resumed at")
        )
        submit(head, data, f"run.dir={whole}").communicate()

    expected, same_epochs = table(whole), epochs(run) == epochs(whole)
    gap = np.linalg.norm(table(run) - expected) / np.linalg.norm(expected)
    print(f"Finished by itself: {survived}. Each epoch had an unbroken run's steps and targets: {same_epochs}.")
    print(f"Relative difference from that run's table: {gap:.1e}")
    # Unbroken runs on one and on two workers differ by 2e-3 here, through rounding.
    sys.exit(int(not (told and survived and same_epochs and gap < 5e-3)))


if __name__ == "__main__":
    main()
