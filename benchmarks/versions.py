"""Trains the same command with another checkout's code and with this one's, and compares losses and epoch times.

    python benchmarks/versions.py OTHER_CHECKOUT [--rounds 5] [--cores 1] -- [RECIPE] data.path=LOG [key=value ...]

The two alternate, pinned to the same cores, for three epochs each. The exit status is 1 if their losses differ.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from ours import history_of


def three_epochs(checkout: Path, arguments: list[str]) -> list[dict[str, Any]]:
    with TemporaryDirectory() as run:
        command = [sys.executable, "-P", "-m", "seqrec_dist.train", *arguments, "train.epochs=3", f"run.dir={run}"]
        command += ["train.refit=false"]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True, stdout=subprocess.DEVNULL)
        return history_of(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    if not (options.other / "seqrec_dist").is_dir():
        sys.exit(f"{options.other} is not a checkout of this project.")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])

    checkouts = {"other": options.other.resolve(), "this": Path(__file__).resolve().parents[1]}
    epochs: dict[str, list[dict[str, Any]]] = {name: [] for name in checkouts}
    for round_ in range(options.rounds):
        for name in sorted(checkouts, reverse=bool(round_ % 2)):
            epochs[name] += three_epochs(checkouts[name], options.arguments)
    losses = {name: [epoch["loss"] for epoch in found] for name, found in epochs.items()}
    seconds = {name: [epoch["train_seconds"] for epoch in found] for name, found in epochs.items()}
    for name in checkouts:
        print(f"{name:5} losses {losses[name][:3]}, median epoch {median(seconds[name]):.3f} s")
    print(f"This checkout's median epoch takes {median(seconds['this']) / median(seconds['other']):.3f} times as long.")
    if losses["this"] != losses["other"]:
        sys.exit("The losses differ.")


if __name__ == "__main__":
    main()
