"""Times a training epoch beside RePlay's, and again with the catalog grown to a million items.

    python benchmarks/epoch.py LOG [--recipe sasrec-paper] [--cores 1]

All runs are pinned to the same cores and take turns. Ours is the `train` command's own `train_seconds`, which
includes reading Parquet, sampling and DeepSpeed. RePlay is installed into benchmarks/peers/.venv-replay once.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from peer import grow_catalog, replay, replay_python

from seqrec_dist.data.dataset import Dataset
from seqrec_dist.prepare import prepare


def ours(dataset: Dataset, recipe: str, epochs: int, threads: int) -> dict[str, Any]:
    with TemporaryDirectory() as run:
        settings = [f"data.path={dataset.folder}", f"run.dir={run}", f"train.epochs={epochs}", "eval.max_users=100"]
        settings += [f"cluster.threads={threads}", "cluster.device=cpu", "train.precision=fp32"]
        subprocess.run([sys.executable, "-m", "seqrec_dist.train", recipe, *settings], check=True, capture_output=True)
        history = [json.loads(line) for line in Path(run, "history.jsonl").read_text().splitlines()]
    return {"seconds": [record["train_seconds"] for record in history], "targets": history[0]["targets"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log")
    parser.add_argument("--recipe", default="sasrec-paper")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="turns of two epochs each")
    parser.add_argument("--replay-python", type=Path, help="an interpreter that already has RePlay")
    options = parser.parse_args()
    peer = options.replay_python or replay_python()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])

    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        dataset = prepare(f"data.path={options.log}", f"out={scratch / 'data'}")
        grow_catalog(dataset, 1_000_000, scratch / "grown.parquet")
        grown = prepare(f"data.path={scratch / 'grown.parquet'}", f"out={scratch / 'grown'}")
        common = (options.recipe, 2, options.cores)
        contestants = {
            "seqrec_dist": lambda: ours(dataset, *common),
            "seqrec_dist, 1M items": lambda: ours(grown, *common),
            "RePlay": lambda: replay(peer, "train", dataset, *common),
        }
        seconds: dict[str, list[float]] = {name: [] for name in contestants}
        targets = set()
        for _ in range(options.rounds):
            for name, run in contestants.items():
                result = run()
                seconds[name] += result["seconds"]
                targets.add(result["targets"])
    if len(targets) > 1:
        sys.exit(f"The contestants trained on different numbers of targets: {targets}")

    print(f"\n{options.recipe}, {targets.pop():,} targets per epoch, {options.cores} core(s)")
    for name, times in seconds.items():
        ratio = median(times) / median(seconds["seqrec_dist"])
        print(f"{name:24}{median(times):7.2f} s  ({min(times):.2f} to {max(times):.2f})  {ratio:5.2f}x")


if __name__ == "__main__":
    main()
