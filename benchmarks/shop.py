"""Measures what a shop asks of a model: the next fortnight, the next purchases, and a nightly update.

    python benchmarks/shop.py fortnight RUNS LOG END... [--old CHECKOUT]
    python benchmarks/shop.py purchases RUNS LOG... [--type buy]
    python benchmarks/shop.py nightly RUNS LOG END

The logs are CSV files with Unix seconds. RUNS keeps the runs, so a command that is repeated trains nothing twice.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from ours import quietly

from seqrec_dist.evaluate import evaluate

DAY = 86_400


def read_log(file: Path) -> pd.DataFrame:
    log = pd.read_csv(file)
    return log.rename(columns=dict(zip(log.columns, ("user", "item", "time"), strict=False)))


def seconds_of(day: str) -> int:
    return int(pd.Timestamp(day).timestamp())


def lists_of(run: Path, *arguments: str, checkout: Path | None = None) -> tuple[pd.DataFrame, float]:
    """The served lists of a run, and the seconds that its `train` command took."""
    lists, clock = run.with_name(f"{run.name}.parquet"), run.with_name(f"{run.name}.seconds")

    def call(verb: str, *words: str) -> None:
        command = [sys.executable, "-m", f"seqrec_dist.{verb}", f"run.dir={run}", *words]
        subprocess.run(command, cwd=checkout, check=True, stdout=subprocess.DEVNULL)

    if not lists.exists():
        started = time.perf_counter()
        call("train", *arguments)
        clock.write_text(str(time.perf_counter() - started))
        call("recommend", f"out={lists}")
    return pd.read_parquet(lists), float(clock.read_text())


def copy_until(log: pd.DataFrame, end: int, runs: Path) -> str:
    log[log.time < end].to_csv(file := runs / f"until-{end}.csv", index=False)
    return f"data.path={file}"


def ndcg(lists: pd.DataFrame, log: pd.DataFrame, start: int, days: int = 14) -> float:
    """NDCG@10 of each listed user's list against all their items of the period."""
    wanted = log[log.time.between(start, start + days * DAY - 1) & log.user.isin(lists.user_id)]
    wanted = wanted.drop_duplicates(["user", "item"])
    hits = lists.merge(wanted, left_on=["user_id", "item_id"], right_on=["user", "item"])
    best = np.cumsum(1 / np.log2(np.arange(2, 12)))[wanted.groupby("user").size().clip(upper=10) - 1]
    gained = (1 / np.log2(hits["rank"] + 1)).groupby(hits.user).sum().reindex(np.unique(wanted.user), fill_value=0)
    return float((gained / best).mean())


def fortnight(runs: Path, file: Path, ends: list[str], old: Path | None) -> None:
    log, rows = read_log(file), {}
    for day in ends:
        end = seconds_of(day)
        data = copy_until(log, end, runs)
        row = {"default": ndcg(lists_of(runs / day, data)[0], log, end)}
        if old:
            row["old refit"] = ndcg(lists_of(runs / f"old-{day}", data, "train.refit=true", checkout=old)[0], log, end)
        later = [copy_until(log, end + 14 * DAY, runs), "data.split=time", f"data.cut={end}", "eval.targets=all"]
        metrics = quietly(evaluate, f"run.dir={runs / day}", *later, "eval.protocols=[full]")
        row["evaluate"] = metrics["test"]["full"]["ndcg@10"]
        rows[day] = row | {name: found["full"]["ndcg@10"] for name, found in metrics["baselines"].items()}
    table = pd.DataFrame(rows)
    print(table.assign(mean=table.mean(axis=1)).round(4))


def purchases(runs: Path, files: list[Path], kind: str) -> None:
    periods = ["data.split=time", "data.valid_cut=-20%", "data.cut=-10%", f"data.targets={kind}", "eval.targets=all"]
    for file in files:
        run = runs / file.name.split(".")[0]
        lists_of(run, f"data.path={file}", *periods, "train.refit=false")
        metrics = json.loads((run / "metrics.json").read_text())
        rows = {"all": {"model": metrics["test"]} | metrics["baselines"]}
        for cohort in ("repeated", "new"):
            rows[cohort] = {who: found[cohort] for who, found in metrics["analyses"]["by_repeat"].items()}
        table = pd.DataFrame(
            {name: {who: m["full"]["ndcg@10"] for who, m in row.items()} for name, row in rows.items()}
        )
        print(f"{file.name}, {metrics['test']['full']['users']:,} users\n{table.T.round(4)}")

        log, (lists, _) = read_log(file), lists_of(run.with_name(f"{run.name}-default"), f"data.path={file}")
        bought = log[log.event == kind].astype(str).set_index(["user", "item"]).index
        firsts = lists[lists["rank"] == 1].set_index(["user_id", "item_id"]).index
        print(f"With no settings, {firsts.isin(bought).sum():,} of {len(firsts):,} lists start with a bought item\n")


def nightly(runs: Path, file: Path, day: str) -> None:
    log, end, took = read_log(file), seconds_of(day), []
    fresh, fresh_seconds = lists_of(runs / day, copy_until(log, end, runs))
    for night in range(8):
        start = [f"train.init_from={runs / f'{day}-night-{night - 1}'}"] if night else []
        lists, seconds = lists_of(runs / f"{day}-night-{night}", copy_until(log, end - (7 - night) * DAY, runs), *start)
        took.append(seconds)
    updates = np.array(took[1:])
    print(f"A fresh run takes {fresh_seconds:.0f} s, and an update {updates.min():.0f} to {updates.max():.0f} s")
    for days in (14, 56):
        ours, theirs = ndcg(lists, log, end, days), ndcg(fresh, log, end, days)
        print(
            f"NDCG@10 over {days} days: {ours:.4f} after seven updates, {theirs:.4f} fresh ({ours / theirs - 1:+.1%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("fortnight", "purchases", "nightly"))
    parser.add_argument("runs", type=Path)
    parser.add_argument("log", type=Path)
    parser.add_argument("more", nargs="*", help="the days on which the copies end, or further logs")
    parser.add_argument("--old", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--type", default="buy", help="the type of a purchase")
    options = parser.parse_args()
    (runs := options.runs.resolve()).mkdir(parents=True, exist_ok=True)
    if options.part == "fortnight":
        fortnight(runs, options.log, options.more, options.old)
    elif options.part == "purchases":
        purchases(runs, [options.log, *map(Path, options.more)], options.type)
    else:
        nightly(runs, options.log, *options.more)


if __name__ == "__main__":
    main()
