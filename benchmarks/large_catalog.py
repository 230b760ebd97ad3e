"""Trains the defaults on a synthetic log with a large catalog, and compares them with the baselines.

    python benchmarks/large_catalog.py FOLDER [--items 1000000] [key=value ...]

Items fall into topics of 200, and both are skewed in popularity. A user has two topics, and mostly stays in one. Three
events in ten are instead one of the last item's three successors in its topic, which a Markov chain can count.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.train import train

TOPIC, LENGTH = 200, 12


def topical_log(items: int) -> pa.Table:
    """Two users for every three items, with `LENGTH` events each."""
    random, users = np.random.default_rng(0), items * 2 // 3
    topics = (items // TOPIC * random.random((2, users)) ** 1.5).astype(np.int64)
    successors = np.arange(items) // TOPIC * TOPIC + random.integers(TOPIC, size=(3, items))
    walks = np.empty((LENGTH, users), np.int64)
    for step in range(LENGTH):
        topics = np.where(random.random(users) < 0.15, topics[::-1], topics)
        walks[step] = topics[0] * TOPIC + (TOPIC * random.random(users) ** 3).astype(np.int64)
        if step:
            follows = random.random(users) < 0.3
            walks[step, follows] = successors[random.integers(3, size=users), walks[step - 1]][follows]
    times = np.repeat(1_700_000_000 + 3600 * np.arange(LENGTH), users)
    log = pa.table({"user": np.tile(np.arange(users), LENGTH), "item": walks.ravel(), "time": times})
    return log.take(np.sort(np.unique(log["user"].to_numpy() * items + walks.ravel(), return_index=True)[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000)
    options, settings = parser.parse_known_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    log = options.folder / f"topics-{options.items}.parquet"
    if not log.exists():
        pq.write_table(topical_log(options.items), log)
    started = time.perf_counter()
    metrics = train(f"data.path={log}", f"run.dir={log.with_suffix('')}", "train.refit=false", *settings).metrics
    tested = {"model": metrics["test"]} | metrics["baselines"]
    figures = ", ".join(f"{name} {found['full']['ndcg@10']:.4f}" for name, found in tested.items())
    print(f"== {time.perf_counter() - started:.0f} s; test NDCG@10: {figures}")


if __name__ == "__main__":
    main()
