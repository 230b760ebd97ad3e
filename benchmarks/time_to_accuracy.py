"""How long the defaults take to a good model, in fp32 on pinned cores and without the refit.

    python benchmarks/time_to_accuracy.py peers LOG [--minutes 45]    to the best that RePlay and RecTools reach
    python benchmarks/time_to_accuracy.py versions OTHER_CHECKOUT LOG...    from command to end, beside another version

A peer's time is its training alone. This project's runs from the command, and includes reading the log and validating.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from ours import history_of, quietly
from peer import REQUIREMENTS, learning_curve

from seqrec_dist.prepare import prepare

HERE = Path(__file__).resolve().parents[1]


def start_training(checkout: Path, log: str, run: str, *settings: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", "seqrec_dist.train", f"data.path={log}", f"run.dir={run}", *settings]
    command += ["train.precision=fp32", "train.refit=false", "cluster.device=cpu"]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(checkout)}, stdout=subprocess.DEVNULL)


def seconds_to_reach(log: str, ndcg: float) -> float:
    """Infinite if the run ends below that."""
    with TemporaryDirectory() as run:
        started = time.perf_counter()
        with start_training(HERE, log, run, "eval.every_epochs=1") as training:
            while training.poll() is None:
                history = history_of(run) if Path(run, "history.jsonl").exists() else []
                if any(record["valid"]["full"]["ndcg@10"] >= ndcg for record in history):
                    training.kill()
                    return time.perf_counter() - started
                time.sleep(0.2)
    return float("inf")


def race_peers(log: str, peers: list[str], minutes: float) -> None:
    with TemporaryDirectory() as folder:
        dataset = quietly(prepare, f"data.path={log}", f"out={folder}")
        for peer in peers:
            curve = learning_curve(peer, dataset, 60 * minutes)
            print(f"{peer}: " + ", ".join(f"{ndcg:.4f} after {took:.0f} s" for took, ndcg in curve))
            took, best = max(curve, key=lambda point: point[1])
            ours = seconds_to_reach(log, best)
            print(f"  {best:.4f} takes it {took:.0f} s and this project {ours:.1f} s: {took / ours:.1f}x", flush=True)


def race_versions(other: Path, logs: list[str]) -> None:
    for log in logs:
        seconds = []
        for checkout in (other.resolve(), HERE):
            with TemporaryDirectory() as run:
                started = time.perf_counter()
                if start_training(checkout, log, run).wait():
                    sys.exit(f"{checkout} failed on {log}.")
                seconds.append(time.perf_counter() - started)
                test, epochs = json.loads(Path(run, "metrics.json").read_text())["test"], len(history_of(run))
            figures = ", ".join(f"{protocol} {metrics['ndcg@10']:.4f}" for protocol, metrics in test.items())
            print(f"{log}, {checkout}: {seconds[-1]:.0f} s, {epochs} epochs, test NDCG@10 {figures}", flush=True)
        print(f"  {seconds[0] / seconds[1]:.2f} times as fast", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("against", choices=("peers", "versions"))
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--minutes", type=float, default=45, help="of training for each peer")
    parser.add_argument("--only", nargs="+", choices=REQUIREMENTS, default=list(REQUIREMENTS), help="these peers")
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    if options.against == "versions":
        race_versions(Path(options.paths[0]), options.paths[1:])
    else:
        for log in options.paths:
            race_peers(log, options.only, options.minutes)


if __name__ == "__main__":
    main()
