"""Measures how long training stalls for a checkpoint of a million-item table.

python benchmarks/checkpoint.py [--run-dir PATH_OR_URI] [key=value ...]
"""

import argparse
import contextlib
import io
import json
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.core.storage import Location
from seqrec_dist.data.synthetic import synthetic_log
from seqrec_dist.train import train

ITEMS, USERS, STEPS_PER_EPOCH = 1_000_000, 64_000, 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run-dir", help="a new folder; default: a temporary one")
    parser.add_argument("settings", nargs="*")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        log, every = synthetic_log(USERS, ITEMS), np.arange(ITEMS)  # and a one-event user for each item
        pq.write_table(
            pa.concat_tables([log, pa.table([USERS + every, every, every], log.column_names)]), f"{folder}/log"
        )
        run = Location.parse(options.run_dir or f"{folder}/run")
        settings = [f"data.path={folder}/log", f"run.dir={run}", "train.epochs=6", "eval.max_users=10"]
        settings += ["train.refit=false"]
        settings += ["model.dim=64", "train.batch_size=128", "train.average_epochs=0", "loss.negatives=1024"]
        # One checkpoint in each epoch after the first, and no best model saved between them.
        settings += [f"checkpoint.every_steps={STEPS_PER_EPOCH}", "checkpoint.every_seconds=1e9", "eval.every_epochs=6"]
        with contextlib.redirect_stdout(io.StringIO()):
            train(*settings, *options.settings)
        first, *others = (json.loads(line) for line in (run / "history.jsonl").read().splitlines())
        marker = max(file for file in (run / "checkpoints").files() if file.name == "commit.json").read_json()

    size = sum(int(checksum.split(":")[0]) for checksum in marker["files"].values())
    stalls = [record["checkpoint_seconds"] for record in others]
    print(f"A checkpoint has {size / 1e6:,.0f} MB.")
    print(
        f"Training stalls for {median(stalls):.2f} s (median of {len(stalls)}; {min(stalls):.2f} to {max(stalls):.2f})."
    )
    busy = median(record["train_seconds"] for record in others)
    print(f"An epoch's steps take {busy:.1f} s beside a background commit, and {first['train_seconds']:.1f} s without.")


if __name__ == "__main__":
    main()
