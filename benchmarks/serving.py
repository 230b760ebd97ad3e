"""Checks and times a trained run's recommendations.

python benchmarks/serving.py agree RUN...    lists for held-out histories, scored by ir-measures, on 1 and 2 workers
python benchmarks/serving.py speed RUN       on one core: memory for all users, one history, and a million items
"""

import argparse
import json
import os
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import ir_measures
import pandas as pd
import torch
from ours import quietly
from peer import grow_catalog
from scale import measure

import seqrec_dist
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.recommend import recommend


def histories(run: Path) -> tuple[Dataset, pd.DataFrame]:
    dataset = Dataset.open(Location.parse(run / "data"))
    users = pd.concat(pd.read_parquet((dataset.folder / part.file).path) for part in dataset.manifest.parts_of(None))
    ids = dataset.catalog.ids().to_numpy(zero_copy_only=False)
    return dataset, pd.DataFrame({"user": users.user_id, "items": [ids[items].tolist() for items in users["items"]]})


def agree(run: Path, scratch: Path) -> None:
    users = histories(run)[1].query("items.str.len() >= 3")
    relevant = {str(user): {str(items[-1]): 1} for user, items in users.itertuples(index=False)}
    expected = json.loads((run / "metrics.json").read_text())["test"]["full"]
    print(f"{run.name}, evaluator:  HR@10 {expected['hr@10']:.6f}  NDCG@10 {expected['ndcg@10']:.6f}")
    for workers in (1, 2):
        held_out = users.assign(items=users["items"].str[:-1]).reset_index(drop=True)
        quietly(recommend, held_out, run={"dir": run}, out=scratch / "lists", cluster={"workers": workers})
        lists = pd.read_parquet(scratch / "lists")
        ranked = pd.DataFrame(
            {"query_id": lists.user_id.astype(str), "doc_id": lists.item_id.astype(str), "score": -1.0 * lists["rank"]}
        )
        found = ir_measures.calc_aggregate([hr := ir_measures.R @ 10, ndcg := ir_measures.nDCG @ 10], relevant, ranked)
        print(f"{run.name}, {workers} worker(s): HR@10 {found[hr]:.6f}  NDCG@10 {found[ndcg]:.6f}", flush=True)


def speed(run: Path, scratch: Path) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    torch.set_num_threads(1)
    dataset, users = histories(run)
    measure("recommend", f"run.dir={run}", f"out={scratch / 'lists'}")

    model, seconds = seqrec_dist.load(run), []
    for history in users["items"].sample(2000, random_state=0):
        started = time.perf_counter()
        model.recommend([history])
        seconds.append(time.perf_counter() - started)
    print(f"One history: median {1000 * median(seconds):.2f} ms, 99th percentile {1000 * sorted(seconds)[1980]:.2f} ms")

    grow_catalog(dataset, 1_000_000, scratch / "grown.parquet")
    briefly = {"dim": 64, "max_steps": 20, "max_users": 10, "refit": False}
    quietly(seqrec_dist.fit, scratch / "grown.parquet", **briefly, dir=scratch / "grown")
    print("With a million items, whose table takes 0.26 GB, for the same users:", flush=True)
    measure("recommend", f"run.dir={scratch / 'grown'}", f"out={scratch / 'lists'}", f"data.filter=user < {len(users)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("agree", "speed"))
    parser.add_argument("inputs", nargs="+")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        if options.what == "speed":
            speed(Path(options.inputs[0]), Path(folder))
        else:
            for run in options.inputs:
                agree(Path(run), Path(folder))


if __name__ == "__main__":
    main()
