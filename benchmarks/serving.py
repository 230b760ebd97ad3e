"""Checks and times a trained run's recommendations.

python benchmarks/serving.py agree RUN...    lists for held-out histories, scored by ir-measures, on 1 and 2 workers
python benchmarks/serving.py speed RUN       on one core: memory for all users, one history, and a million items
python benchmarks/serving.py warm LOG CUT    a warm start after a time cut, beside a fresh run; --runs keeps them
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
from ours import history_of, quietly
from peer import grow_catalog
from scale import measure

import seqrec_dist
from seqrec_dist.core import dates
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.evaluate import evaluate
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


def warm(log: str, cut: str, scratch: Path) -> None:
    def fit(name: str, **settings):
        run = quietly(seqrec_dist.fit, log, dir=scratch / name, refit=False, **settings)
        return run.metrics, {record["step"]: record["valid"]["full"]["ndcg@10"] for record in history_of(run.dir)}

    fit("earlier", split="time", cut=cut)
    # All validate on the targets that the earlier model cannot have trained on.
    valid_after = dates.iso_date(Dataset.open(Location.parse(scratch / "earlier/data")).manifest.train_until // 1000)
    start = {"init_from": scratch / "earlier", "valid_after": valid_after}
    runs = {"Warm": fit("warm", **start), "Warm with train.old_weight=1": fit("even", **start, old_weight=1)}
    fresh, fresh_curve = runs["Fresh"] = fit("fresh", valid_after=valid_after)
    goal = fresh_curve[fresh["step"]]
    print(
        f"The goal is the fresh run's best validation NDCG@10, {goal:.4f} on {fresh['valid']['full']['users']:,} users."
    )
    for name, (metrics, curve) in runs.items():
        reached = next((step for step, value in curve.items() if value >= goal), None)
        test = metrics["test"]["full"]["ndcg@10"]
        print(f"{name}: reaches it at step {reached}; its best is {max(curve.values()):.4f}; test NDCG@10 {test:.4f}")
    quietly(recommend, run={"dir": scratch / "warm"}, out=scratch / "lists")
    listed = pd.read_parquet(scratch / "lists").item_id
    new = listed[~listed.isin(seqrec_dist.load(scratch / "earlier").item_ids)]
    print(f"{len(new) / len(listed):.1%} of its lists are {new.nunique():,} items that the first model never saw.")
    paired = quietly(evaluate, run={"dir": scratch / "warm"}, compare=str(scratch / "fresh"))["comparison"]
    print("Warm minus fresh, test NDCG@10:", paired["full"]["ndcg@10"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("agree", "speed", "warm"))
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--runs", type=Path, help="a folder for the runs of warm, which are then made once")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        if options.what == "warm":
            warm(*options.inputs, options.runs or Path(folder))
        elif options.what == "speed":
            speed(Path(options.inputs[0]), Path(folder))
        else:
            for run in options.inputs:
                agree(Path(run), Path(folder))


if __name__ == "__main__":
    main()
