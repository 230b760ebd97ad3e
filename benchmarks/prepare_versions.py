"""Prepares one synthetic log, as Parquet and as CSV, with another checkout's code and with this one's in turn.

python benchmarks/prepare_versions.py OTHER_CHECKOUT [--events 10000000] [--rounds 3]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import duckdb
from scale import write_log


def seconds_to_prepare(checkout: Path, log: Path) -> float:
    with TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "seqrec_dist.prepare", f"data.path={log}", f"out={out}"]
        started = time.perf_counter()
        subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = (options.other.resolve(), Path(__file__).resolve().parents[1])
    with TemporaryDirectory() as folder:
        parquet, text = Path(folder, "log.parquet"), Path(folder, "log.csv")
        write_log(parquet, options.events, options.events // 20, options.events // 10)
        duckdb.read_parquet(str(parquet)).write_csv(str(text))
        for log in (parquet, text):
            rounds = [[seconds_to_prepare(checkout, log) for checkout in checkouts] for _ in range(options.rounds)]
            other, ours = map(median, zip(*rounds, strict=True))
            print(f"{log.name}: {ours:.1f} s here, {other:.1f} s there, {ours / other:.3f} times as long", flush=True)


if __name__ == "__main__":
    main()
