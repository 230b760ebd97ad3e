"""This project beside RePlay and RecTools: the same data, model, batch size and cores, in alternating rounds."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from ours import epoch, pinned, quietly, settings_of
from peer import REQUIREMENTS, run_peer

from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.group import CPU
from seqrec_dist.ops.device import gains_from_bf16
from seqrec_dist.recommend import recommend
from seqrec_dist.train import train

SOFTMAX = ("sasrec-paper", "loss.name=sampled_softmax", "loss.negatives=256", "loss.sampling=shared")
# A peer that takes this much longer than the other in the first turn gets no more.
_BEATEN = 1.3


@dataclass(frozen=True)
class Race:
    title: str
    data: str
    arguments: tuple[str, ...]
    work: str = "train"
    peer_steps: int | None = None


RACES = [
    Race("Games, a sasrec-paper epoch", "games", ("sasrec-paper",)),
    Race("ML-1M, a sasrec-paper-ml1m epoch", "ml-1m", ("sasrec-paper-ml1m",)),
    Race("Games with a million items, an epoch", "grown", ("sasrec-paper",), peer_steps=8),
    Race("Games, an epoch with 256 shared negatives", "games", SOFTMAX),
    Race("Games, the top 10 for all users", "games", ("sasrec-paper",), "recommend"),
    Race("ML-1M, the top 10 for all users", "ml-1m", ("sasrec-paper-ml1m",), "recommend"),
]


def _top_ten(dataset: Dataset, arguments: tuple[str, ...], scratch: Path) -> dict[str, Any]:
    """The whole verb: it loads the model, reads the histories and writes Parquet."""
    run = f"run.dir={scratch / f'{dataset.folder.name}-model'}"
    briefly = ["train.max_steps=20", "eval.max_users=10", "train.refit=false"]
    quietly(train, *arguments, f"data.path={dataset.folder}", run, *briefly)
    started = time.perf_counter()
    quietly(recommend, run, f"out={scratch / 'lists'}")
    return {"seconds": time.perf_counter() - started}


def _contestants(race: Race, dataset: Dataset, call: Any, scratch: Path) -> dict[str, Callable[[], dict[str, Any]]]:
    precisions = {"ours": "fp32"} | ({"ours in bf16": "bf16"} if gains_from_bf16(CPU, 2**30) else {})
    ours = {"ours": lambda: call(_top_ten, dataset, race.arguments, scratch)}
    if race.work == "train":
        ours = {
            name: lambda precision=precision: call(
                epoch, dataset.folder, *race.arguments, f"train.precision={precision}"
            )
            for name, precision in precisions.items()
        }
    # RecTools has no shared negatives, and its own for each position make a step slow.
    shared = settings_of(dataset, race.arguments).loss.sampling == "shared"
    steps = {"RePlay": race.peer_steps, "RecTools": 4 if shared else race.peer_steps}
    peers = {p: lambda p=p: run_peer(p, race.work, dataset, race.arguments, steps[p]) for p in REQUIREMENTS}
    return ours | peers


def race_peers(datasets: dict[str, Dataset], cores: int, rounds: int, scratch: Path) -> None:
    with pinned(cores) as call:
        for race in RACES:
            contestants = _contestants(race, datasets[race.data], call, scratch)
            seconds, targets = {name: [] for name in contestants}, set()
            for _ in range(rounds):
                for name, run in contestants.items():
                    result = run()
                    seconds[name].append(result["seconds"])
                    targets |= {result["targets"]} if race.work == "train" and "targets" in result else set()
                best = min(median(seconds[peer]) for peer in REQUIREMENTS)
                beaten = [peer for peer in REQUIREMENTS if median(seconds[peer]) > _BEATEN * best]
                contestants = {name: run for name, run in contestants.items() if name not in [*beaten, "ours in bf16"]}
            if len(targets) > 1:
                sys.exit(f"The contestants trained on different numbers of targets: {targets}")
            print(f"\n{race.title}, {cores} core(s): {best / median(seconds['ours']):.2f}x the faster peer")
            for name, times in seconds.items():
                print(f"  {name:14}{median(times):8.2f} s  ({min(times):.2f} to {max(times):.2f})", flush=True)
