"""Scores the served model on each user's last event, which no run here sees.

    python benchmarks/refit.py LOG [key=value ...]

LOG has a line `user item item ...` for each user, and may be gzipped. One run trains on the other events, without its
refit and then with it. Another trains anew on all of them, for the epochs that the first one chose.
"""

import argparse
import gzip
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from ours import history_of, quietly

from seqrec_dist.recommend import recommend
from seqrec_dist.train import Run, train


def measure(name: str, last: pd.DataFrame, *arguments: str) -> tuple[Run, float, float]:
    """Trains, and returns the run, the NDCG@10 of its lists on the `last` events, and the CPU seconds of training."""
    started = time.process_time()
    run = quietly(train, *arguments)
    seconds = time.process_time() - started
    quietly(recommend, f"run.dir={run.dir}", f"out={run.dir}/lists.parquet")
    ranks = pd.read_parquet(f"{run.dir}/lists.parquet").merge(last)["rank"]
    ndcg = float((1 / np.log2(ranks + 1)).sum() / len(last))
    print(f"{name}: NDCG@10 {ndcg:.4f}, {seconds:,.0f} CPU seconds", flush=True)
    return run, ndcg, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("settings", nargs="*")
    options = parser.parse_args()
    with (gzip.open if options.log.suffix == ".gz" else open)(options.log, "rt") as lines:
        users = [line.split() for line in lines]
    last = pd.DataFrame([(fields[0], fields[-1]) for fields in users], columns=["user_id", "item_id"])
    with TemporaryDirectory() as folder:
        Path(folder, "log.txt").write_text("".join(" ".join(fields[:-1]) + "\n" for fields in users))
        arguments = [*options.settings, f"data.path={folder}/log.txt", f"run.dir={folder}/run"]
        run, _, without = measure("Chosen by validation", last, *arguments, "train.refit=false")
        _, refitted, more = measure("Refitted", last, *arguments, "train.refit=true")

        history = history_of(run.dir)
        chosen = next(record["epoch"] for record in history if record["step"] == run.metrics["step"])
        anew = [f"{run.dir}/config.yaml", f"run.dir={folder}/anew", "data.split=none", f"train.epochs={chosen}"]
        _, fresh, _ = measure("Trained anew", last, *anew)
        epochs = len(history_of(f"{run.dir}/refit-{chosen}"))
    print(f"Validation chose epoch {chosen} of {len(history)}, and the refit took {epochs} more.")
    print(f"It scores {refitted / fresh - 1:+.1%} beside training anew, at {1 + more / without:.2f}x the run's time.")


if __name__ == "__main__":
    main()
