"""Kills training at random moments, and checks that each resumed run equals an unbroken one, bit for bit.

    python benchmarks/faults.py [--kills 30] [--seed 0]

Victims get SIGKILL: one worker (Ray restarts it), the driver, or every process at once. Dropout is on.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

STEPS = 500
COMMON = [f"train.max_steps={STEPS}", "train.patience=0", "checkpoint.every_steps=3"]
COMMON += ["cluster.threads=1", "cluster.device=cpu", "train.refit=false"]
SETUPS = {
    "1 worker": ["model.dropout=0.3"],
    "2 workers, ZeRO 0": ["sasrec-paper", "cluster.workers=2"],
    "2 workers, ZeRO 2, bf16": ["dt4sr-paper", "cluster.workers=2", "train.zero_stage=2", "train.precision=bf16"],
}


def start(settings: list[str], run: Path) -> psutil.Popen:
    with run.with_suffix(".log").open("a") as log:
        command = [sys.executable, "-m", "seqrec_dist.train", *settings, *COMMON, f"run.dir={run}"]
        return psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)


def finish(driver: psutil.Popen, run: Path) -> None:
    if driver.wait():
        sys.exit(f"The run failed:\n{run.with_suffix('.log').read_text()}")


def outcome(run: Path) -> tuple[object, ...]:
    """The model's bytes, the newest checkpoint's table and moments, each epoch's loss, and the metrics."""
    history = [json.loads(line) for line in (run / "history.jsonl").read_text().splitlines()]
    table = (run / f"checkpoints/step-{STEPS:09d}/table").iterdir()
    files = [*run.glob("model/*.safetensors"), *(file for file in table if file.suffix == ".distcp")]
    losses = [(record["epoch"], record["loss"]) for record in history]
    return {file.name: file.read_bytes() for file in files}, losses, (run / "metrics.json").read_text()


def committed(run: Path) -> int:
    with suppress(FileNotFoundError):
        return max((int(marker.parent.name[5:]) for marker in run.glob("checkpoints/step-*/commit.json")), default=0)
    return 0


def unfinished_saves(run: Path) -> set[Path]:
    with suppress(FileNotFoundError):
        folders = [*run.glob("checkpoints/.staging-*/*-0*"), *run.glob("checkpoints/*-0*")]
        return {folder for folder in folders if not (folder / "commit.json").exists()}
    return set()


def wait_for(condition: Callable[[], object], driver: psutil.Popen) -> None:
    while not condition() and driver.poll() is None:
        time.sleep(0.003)


def workers(driver: psutil.Popen) -> list[psutil.Process]:
    found = []
    for process in driver.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * " ".join(process.cmdline()).startswith("ray::SeqrecWorker")
    return found


def drill(settings: list[str], run: Path, kills: int, chance: random.Random) -> Counter[str]:
    tally, driver = Counter[str](), start(settings, run)
    for left in range(kills, 0, -1):
        victim = chance.choice(["worker", "driver", "all"] if "cluster.workers=2" in settings else ["driver"])
        moment = chance.choice(["start-up", *["training", "save"] * 3])
        if moment == "start-up" and victim != "worker":
            time.sleep(chance.uniform(0.5, 3))
        else:
            goal = committed(run) + chance.randint(4, max((STEPS - committed(run)) // (left + 2), 4))
            wait_for(lambda goal=goal: committed(run) >= goal, driver)
            time.sleep(chance.uniform(0, 0.05))
        if driver.poll() is not None:
            break
        family = [driver, *driver.children(recursive=True)]
        targets = {"driver": [driver], "all": family}.get(victim) or [chance.choice(workers(driver))]
        if moment == "save":
            wait_for(lambda: any(".staging" in str(folder) for folder in unfinished_saves(run)), driver)
        for process in targets:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        tally[victim] += 1
        tally["during a save"] += moment != "start-up" and bool(unfinished_saves(run))
        if victim != "worker":
            driver.wait()
            driver = start(settings, run)  # at once, while the old workers may still be alive
    finish(driver, run)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=30, choices=range(3, 61), metavar="3..60")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, total, same = random.Random(options.seed), Counter[str](), True
    for name, settings in SETUPS.items():
        with TemporaryDirectory() as folder:
            whole, broken = Path(folder, "whole"), Path(folder, "broken")
            finish(start(settings, whole), whole)
            tally = drill(settings, broken, options.kills // len(SETUPS), chance)
            equal = outcome(broken) == outcome(whole)
        print(f"{name}: {dict(tally)}: {'identical' if equal else 'DIFFERENT'}", flush=True)
        total, same = total + tally, same and equal
    saves = total.pop("during a save", 0)
    print(f"{total.total()} kills, {saves} during a save")
    sys.exit(int(not same))


if __name__ == "__main__":
    main()
