"""Times this project beside RePlay and RecTools, and each of its own parts.

    python benchmarks/speed.py GAMES ML_1M [--only PART ...] [--cores 1 2] [--rounds 3]

GAMES and ML_1M are the two logs of the SASRec paper, as files or by their benchmark names. Each peer is installed into
benchmarks/peers/.venv-NAME once. Run it on a machine that does nothing else.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import anatomy
import sweep
from ours import quietly
from peer import grow_catalog
from projection import project
from races import race_peers

from seqrec_dist.prepare import prepare

PARTS = ("peers", "towers", "workers", "start", "phases", "lengths", "projection", "sweep")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("games")
    parser.add_argument("ml_1m")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cores", nargs="+", type=int, default=[1, 2], help="for the races with the peers")
    parser.add_argument("--rounds", type=int, default=3, help="how often each contestant runs")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        scratch, logs = Path(folder), {"games": options.games, "ml-1m": options.ml_1m}
        datasets = {name: quietly(prepare, f"data.path={log}", f"out={scratch / name}") for name, log in logs.items()}
        if "peers" in options.only:
            grow_catalog(datasets["games"], 1_000_000, scratch / "grown.parquet")
            datasets["grown"] = quietly(prepare, f"data.path={scratch / 'grown.parquet'}", f"out={scratch / 'grown'}")
            for cores in options.cores:
                race_peers(datasets, cores, options.rounds, scratch)
        parts = {
            "towers": lambda: sweep.towers(datasets["games"], options.rounds),
            "workers": lambda: anatomy.two_workers(datasets["games"], options.rounds),
            "start": lambda: sweep.start_up(options.games, options.rounds),
            "phases": lambda: anatomy.phases(datasets),
            "lengths": sweep.lengths,
            "projection": lambda: project(datasets),
            "sweep": sweep.sweep,
        }
        for name, run in parts.items():
            if name in options.only:
                run()


if __name__ == "__main__":
    main()
