"""Prepares one synthetic log, as Parquet and as CSV, with another checkout's code and with this one's in turn.

python benchmarks/prepare_versions.py OTHER_CHECKOUT [--events 10000000] [--rounds 3] [--only parquet]
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
from scale import write_log


def cost_to_prepare(checkout: Path, log: Path) -> tuple[float, float]:
    """Seconds, and gigabytes of memory at the peak."""
    with TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "seqrec_dist.prepare", f"data.path={log}", f"out={out}"]
        started = time.perf_counter()
        process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(checkout)}, stdout=subprocess.DEVNULL)
        _, failed, usage = os.wait4(process.pid, 0)
        if failed:
            sys.exit(f"{checkout} failed on {log}.")
        return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def write_csv(parquet: Path) -> None:
    duckdb.read_parquet(str(parquet)).write_csv(str(parquet.with_suffix(".csv")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=("parquet", "csv"), default=("parquet", "csv"))
    options = parser.parse_args()
    checkouts = (options.other.resolve(), Path(__file__).resolve().parents[1])
    with TemporaryDirectory() as folder:
        parquet, events = Path(folder, "log.parquet"), options.events
        # In a process of its own, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write_log, parquet, events, events // 20, events // 10).result()
            if "csv" in options.only:
                writer.submit(write_csv, parquet).result()
        for log in (parquet.with_suffix(f".{form}") for form in options.only):
            rounds = [[cost_to_prepare(checkout, log) for checkout in checkouts] for _ in range(options.rounds)]
            (other, its_peak), (ours, peak) = np.median(rounds, axis=0)
            figures = f"{ours:.1f} s and {peak:.2f} GB here, {other:.1f} s and {its_peak:.2f} GB there"
            print(f"{log.name}: {figures}, {other / ours:.2f} times as fast", flush=True)


if __name__ == "__main__":
    main()
