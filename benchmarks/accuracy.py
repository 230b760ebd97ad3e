"""Trains every row of the tables in docs/accuracy.md, and writes the tables there.

    python benchmarks/accuracy.py RUNS [--logs FOLDER] [--only ROW ...] [--seeds N ...] [--no-training]

Runs stay in the folder RUNS, so the command can be interrupted and repeated. FOLDER holds games.txt.gz, ml-1m.txt.gz,
beauty.txt.gz and toys.txt.gz; without it the benchmarks are fetched by name. All of it takes some hours on two cores.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, stdev

PAGE = Path(__file__).parents[1] / "docs/accuracy.md"
NAMES = {"games": "amazon-games", "ml-1m": "ml-1m", "beauty": "amazon-beauty", "toys": "amazon-toys"}
PAPER_DT4SR = "dt4sr-paper eval.every_epochs=10 eval.protocols=[sampled1000]"


@dataclass(frozen=True)
class Row:
    log: str
    arguments: str
    protocol: str
    published: str = ""
    seeds: int = 3

    @property
    def label(self) -> str:
        return f"`{self.arguments}`" if self.arguments else "none"


ROWS = {
    "paper-games": Row("games", "sasrec-paper", "sampled100", ".7410 / .5360, SASRec paper"),
    "paper-ml-1m": Row("ml-1m", "sasrec-paper-ml1m", "sampled100", ".8245 / .5905, SASRec paper", seeds=1),
    "quick-games": Row("games", "quick", "sampled100", ".7410 / .5360, SASRec paper"),
    "default-games": Row("games", "", "sampled100", ".7410 / .5360, SASRec paper"),
    "default-beauty": Row("beauty", "", "full", ".1002 / .0610, BSARec"),
    "default-toys": Row("toys", "", "full", ".1078 / .0663, BSARec"),
    "default-ml-1m": Row("ml-1m", "", "full", ".3152 / .1821, SASRec with full softmax", seeds=1),
}
# DT4SR's two towers together are as wide as this SASRec, which has its own paper's loss.
RIVALS = {"dt4sr": PAPER_DT4SR, "sasrec": f"{PAPER_DT4SR} model.name=sasrec model.dim=64 loss.name=bce"}
DUELS = {f"{m}-{log}": Row(log, RIVALS[m], "sampled1000") for log in ("beauty", "toys", "games") for m in RIVALS}
DUELS["dt4sr-games"] = replace(DUELS["dt4sr-games"], seeds=1)  # a run takes a quarter of an hour
CHANGES = ["model.item_bias=false", "loss.negatives=128"]
ABLATIONS = {change: Row("beauty", change, "full", seeds=1) for change in CHANGES}
ALL = ROWS | DUELS | ABLATIONS


def train(row: Row, seed: int, run: Path, logs: Path | None) -> None:
    if (run / "timing.json").exists():
        return
    path, resumed = logs / f"{row.log}.txt.gz" if logs else NAMES[row.log], run.exists()
    arguments = [*row.arguments.split(), f"data.path={path}", f"run.seed={seed}", f"run.dir={run}", "train.refit=false"]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "seqrec_dist.train", *arguments], check=True, stdout=subprocess.DEVNULL)
    timing = {"seconds": None if resumed else time.perf_counter() - started, "cores": len(os.sched_getaffinity(0))}
    (run / "timing.json").write_text(json.dumps(timing))


def finished(runs: Path, name: str) -> list[dict]:
    timings = sorted(runs.glob(f"{name}-seed*/timing.json"))
    return [json.loads(file.read_text()) | json.loads(file.with_name("metrics.json").read_text()) for file in timings]


def figure(values: list[float]) -> str:
    return (f"{mean(values):.4f}" + (f" ± {stdev(values):.4f}" if values[1:] else "")).replace("0.", ".")


def results(runs: Path) -> list[str]:
    lines = ["| log | arguments | protocol | seeds | HR@10 | NDCG@10 | longest run | published |", "| --- " * 8 + "|"]
    for name, row in ROWS.items():
        if found := finished(runs, name):
            figures = [figure([run["test"][row.protocol][metric] for run in found]) for metric in ("hr@10", "ndcg@10")]
            longest = max(found, key=lambda run: run["seconds"] or 0)
            took = f"{longest['seconds']:,.0f} s on {longest['cores']} core(s)" if longest["seconds"] else "resumed"
            cells = [row.log, row.label, row.protocol, len(found), *figures]
            lines.append("| " + " | ".join(map(str, [*cells, took, row.published])) + " |")
    return lines


def duels(runs: Path) -> list[str]:
    lines = ["| log | model | seeds | Recall@1 | Recall@5 | NDCG@5 | MRR | Recall@5, coldest users | coldest targets |"]
    lines.append("| --- " * 9 + "|")
    for name, row in DUELS.items():
        if found := finished(runs, name):
            cells = [figure([run["test"][row.protocol][m] for run in found]) for m in ("hr@1", "hr@5", "ndcg@5", "mrr")]
            for by in ("by_user_events", "by_target_events"):
                cohorts = [run["analyses"][by]["model"] for run in found]
                label = next(label for label in cohorts[0] if label != "0")
                cells.append(f"{figure([some[label][row.protocol]['hr@5'] for some in cohorts])} ({label})")
            lines.append("| " + " | ".join([row.log, name.partition("-")[0], str(len(found)), *cells]) + " |")
    return lines


def ablations(runs: Path) -> list[str]:
    lines = ["| log | change | seeds | validation HR@10 | validation NDCG@10 |", "| --- " * 5 + "|"]
    for name, row in {"default-beauty": ROWS["default-beauty"], **ABLATIONS}.items():
        if found := finished(runs, name):
            figures = [figure([run["valid"][row.protocol][metric] for run in found]) for metric in ("hr@10", "ndcg@10")]
            lines.append("| " + " | ".join([row.log, row.label, str(len(found)), *figures]) + " |")
    return lines


def rewritten(page: str, marker: str, lines: list[str]) -> str:
    """A line replaces the one with the same first two cells. Rows that were not trained here stay as they are."""
    before, old, after = re.split(rf"(?s)(?<=<!-- {marker} -->\n)(.*)(?=<!-- end of {marker} -->)", page, maxsplit=1)
    rows = {tuple(line.split(" | ")[:2]): line for line in [*old.splitlines(), *lines]}
    return before + "\n".join(rows.values()) + "\n" + after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--only", nargs="+", choices=ALL, default=list(ALL))
    parser.add_argument("--seeds", nargs="+", type=int, help="default: the row's own number of seeds, from 0")
    parser.add_argument("--no-training", action="store_true", help="only write the tables, from the finished runs")
    options = parser.parse_args()
    for name in [] if options.no_training else options.only:
        row = ALL[name]
        for seed in options.seeds or range(row.seeds):
            train(row, seed, options.runs / f"{name}-seed{seed}", options.logs)
    page = PAGE.read_text()
    for marker, table in (("results", results), ("duels", duels), ("ablations", ablations)):
        page = rewritten(page, marker, table(options.runs))
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
