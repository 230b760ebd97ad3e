"""Prepares and trains on large synthetic logs, and reports time and peak memory.

    python benchmarks/scale.py steam FOLDER              Steam's shape: three sasrec-paper epochs on two workers
    python benchmarks/scale.py prepare FOLDER [EVENTS]   shuffled events with string ids, an item for every ten
    python benchmarks/scale.py train FOLDER [EVENTS]     that dataset on two workers: 200 steps, then resumed to 400

Logs and datasets stay in FOLDER, so that each is made once. Memory is the peak resident set that the kernel records.
"""

import argparse
import os
import shutil
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import duckdb
import psutil


def write_log(file: Path, events: int, users: int, items: int) -> None:
    """Every user and item occurs, some far more often than others, and rows are in no order."""

    def skewed(count: int, salt: int) -> str:
        return f"if(i < {count}, i, floor({count} * pow(hash(i + {salt * events}) / 2e19, 2))::BIGINT)"

    if not file.exists():
        query = f"""
            SELECT 'user-' || to_hex(hash({skewed(users, 1)})) AS user_id,
                'item-' || to_hex(hash({skewed(items, 2)})) AS item_id,
                1500000000 + (hash(i) % 200000000)::BIGINT AS timestamp
            FROM (SELECT range * 2654435761 % {events} AS i FROM range({events}))
        """
        duckdb.sql(query).write_parquet(f"{file}.draft")
        os.replace(f"{file}.draft", file)


def measure(verb: str, *settings: object) -> None:
    """Runs a command, and prints its time and the peak memory of the driver and each worker."""
    started, peaks = time.monotonic(), defaultdict[str, float](float)
    driver = psutil.Popen([sys.executable, "-m", f"seqrec_dist.{verb}", *map(str, settings)])
    while driver.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            workers = [p for p in driver.children(recursive=True) if p.name().startswith("ray::SeqrecW")]
            for name, process in [("driver", driver), *((f"worker {p.pid}", p) for p in workers)]:
                peaks[name] = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        time.sleep(0.25)
    if driver.returncode:
        sys.exit(driver.returncode)
    memory = ", ".join(f"{name} {peak / 1e9:.2f} GB" for name, peak in peaks.items())
    print(f"== {verb}: {time.monotonic() - started:.0f} s; peak memory: {memory}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("steam", "prepare", "train"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("events", type=int, nargs="?", default=100_000_000)
    options = parser.parse_args()
    folder, events = options.folder, options.events
    folder.mkdir(parents=True, exist_ok=True)
    dataset, run = folder / f"dataset-{events}", folder / f"{options.what}-run"
    shutil.rmtree(run, ignore_errors=True)

    if options.what == "steam":
        write_log(folder / "steam.parquet", 3_700_000, 334_730, 13_047)
        settings = [f"data.path={folder / 'steam.parquet'}", f"run.dir={run}", "train.epochs=3", "cluster.workers=2"]
        measure("train", "sasrec-paper", *settings)
        return
    if options.what == "prepare" or not dataset.exists():
        write_log(folder / f"log-{events}.parquet", events, events // 20, events // 10)
        shutil.rmtree(dataset, ignore_errors=True)
        measure("prepare", f"data.path={folder / f'log-{events}.parquet'}", f"out={dataset}")
    if options.what == "train":
        print(
            f"Each worker's half of the table and its moments takes {events // 10 * 64 * 12 / 2e9:.2f} GB.", flush=True
        )
        for steps in (200, 400):
            settings = [
                f"data.path={dataset}",
                f"run.dir={run}",
                "model.dim=64",
                "train.batch_size=128",
                f"train.max_steps={steps}",
            ]
            measure("train", *settings, "cluster.workers=2", "eval.max_users=1000", "train.refit=false")


if __name__ == "__main__":
    main()
