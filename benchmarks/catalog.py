"""Measures what a catalog brings, and what it costs.

    python benchmarks/catalog.py accuracy RUNS LOG ITEMS [key=value ...]    with and without it, and the times
    python benchmarks/catalog.py new RUNS LOG ITEMS [key=value ...]         a twentieth of the items without events
    python benchmarks/catalog.py scale RUNS                                 a million items beside 12,000

LOG has a line `user item item ...` for each user. ITEMS is a CSV with the columns `item` and `title`.
"""

import argparse
import gzip
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from ours import epoch, quietly

import seqrec_dist
from seqrec_dist.prepare import prepare


def timed(function, *arguments, **settings):
    started = time.perf_counter()
    return quietly(function, *arguments, **settings), time.perf_counter() - started


def accuracy(runs: Path, log: Path, items: Path, arguments: list[str]) -> None:
    for name, more in (("with", [f"data.items={items}"]), ("without", [])):
        run, seconds = timed(seqrec_dist.fit, log, *more, *arguments, refit=False, dir=runs / name)
        valid, test = (run.metrics[split]["full"]["ndcg@10"] for split in ("valid", "test"))
        print(f"{name} the catalog: validation NDCG@10 {valid:.4f}, test {test:.4f}, {seconds:.0f} s", flush=True)


def ndcg(lists: list[list[str]], targets: list[str]) -> float:
    return float(
        np.mean([1 / np.log2(2 + some.index(t)) if t in some else 0 for some, t in zip(lists, targets, strict=True)])
    )


def tf_idf_lists(titles: pd.Series, histories: list[list[str]], among: list[str]) -> list[list[str]]:
    """The items `among` whose titles are nearest to the history's, the newest weighing most."""
    words = titles.fillna("").map(lambda title: sorted(set(re.findall(r"\w+", title.lower())))).explode().dropna()
    counts = scipy.sparse.csr_array(
        (np.ones(len(words)), (titles.index.get_indexer(words.index), words.factorize()[0])),
        (len(titles), words.nunique()),
    )
    weights = counts * np.log(len(titles) / counts.sum(0))
    weights = (weights / np.sqrt((weights * weights).sum(1)).clip(1e-9)[:, None]).tocsr()
    alike = (weights @ weights[titles.index.get_indexer(among)].T).toarray()
    scores = (0.6 ** np.arange(len(history))[::-1] @ alike[titles.index.get_indexer(history)] for history in histories)
    return [[among[place] for place in np.argsort(-some)[:10]] for some in scores]


def new(runs: Path, log: Path, items: Path, arguments: list[str]) -> None:
    histories = [line.split()[1:] for line in gzip.decompress(log.read_bytes()).decode().splitlines()]
    titles = pd.read_csv(items, dtype=str).set_index("item").title
    removed = list(titles.index[np.random.default_rng(0).random(len(titles)) < 0.05])
    gone = set(removed)
    kept = [[item for item in history if item not in gone] for history in histories]
    frame = pd.DataFrame({"user": range(len(kept)), "items": kept})
    run = quietly(seqrec_dist.fit, frame, f"data.items={items}", *arguments, refit=False, dir=runs / "new")

    model, pairs = seqrec_dist.load(run), list(zip(kept, histories, strict=True))
    # A new target is predicted from the known events before it. A known one is the run's own test target.
    before, new_targets = zip(*((own, all_[-1]) for own, all_ in pairs if own and all_[-1] in gone), strict=True)
    earlier, targets = zip(*((own[:-1], own[-1]) for own in kept if len(own) >= 3), strict=True)
    among, rival = model.recommend(before, allow=removed), tf_idf_lists(titles, before, removed)
    print(
        f"{len(new_targets):,} new targets among themselves: {ndcg(among, new_targets):.4f}, "
        f"TF-IDF {ndcg(rival, new_targets):.4f}"
    )
    known, alone = (ndcg(model.recommend(earlier, deny=deny), targets) for deny in (None, removed))
    fresh = ndcg(model.recommend(before), new_targets)
    print(f"Among all: {fresh:.4f}, which is {fresh / known:.0%} of the known items' {known:.4f}")
    print(f"Those have {alone:.4f} without the new ones, which so cost {1 - known / alone:.1%}")


def scale(runs: Path) -> None:
    random, vocabulary = np.random.default_rng(0), np.array([f"w{n}" for n in range(50_000)])
    for size in (12_000, 1_000_000):
        titles = list(map(" ".join, vocabulary[random.zipf(1.2, (size + 1000, 10)) % len(vocabulary)]))
        catalog = pd.DataFrame({"item": np.arange(size + 1000), "title": titles})
        log = pd.DataFrame({"user": np.arange(1_000_000) // 10, "item": random.permutation(1_000_000) % size})
        _, alone = timed(prepare, log, out=runs / f"{size}-alone")
        dataset, both = timed(prepare, log, data={"items": catalog[:size]}, out=runs / f"{size}-data")
        steps = [
            "model.dim=128",
            "model.layers=1",
            "train.batch_size=256",
            "loss.sampling=shared",
            "loss.negatives=4096",
            "train.max_steps=100",
        ]
        step = epoch(dataset.folder, *steps, epochs=1)["seconds"] / 100
        run = quietly(
            seqrec_dist.fit, str(dataset.folder), *steps, max_steps=1, max_users=10, refit=False, dir=runs / str(size)
        )
        _, adding = timed(seqrec_dist.load(run).add_items, catalog[size:])
        print(
            f"{size:,} items: the catalog prepares in {both - alone:.1f} s, a step takes {1e3 * step:.1f} ms, "
            f"and adding 1,000 items {adding:.2f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("accuracy", "new", "scale"))
    parser.add_argument("runs", type=Path)
    parser.add_argument("more", nargs="*", help="the log, the items, and settings")
    options = parser.parse_args()
    if options.part == "scale":
        scale(options.runs)
    else:
        log, items, *arguments = options.more
        {"accuracy": accuracy, "new": new}[options.part](options.runs, Path(log), Path(items), arguments)


if __name__ == "__main__":
    main()
