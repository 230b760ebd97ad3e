"""`seqrec tune [RECIPE] tune.space.KEY=[...] [key=value ...]`"""

import sys
from dataclasses import asdict, dataclass, field
from typing import Any

from seqrec_dist.cli import TRAINING, Verb
from seqrec_dist.launch.guest import process_state_kept

_FOR_THE_RECIPE = "No trial reads it. It goes into the best recipe, for train."
VERB = Verb(
    "tune",
    "[RECIPE] tune.space.KEY=[...] [key=value ...]",
    "Searches for the settings with the best validation metric, and writes them as a recipe for train.",
    (*TRAINING, "tune", "out"),
    meanings={
        "run.dir": "Where the search lives (path or URI). Tuning again with the same one resumes it. "
        "Default: a folder in ~/seqrec_runs, named after the log and the settings that you give.",
        "run.seed": "Seeds the points that are drawn, and each trial's training.",
        "out": "The YAML file for the best recipe. Default: best.yaml in run.dir.",
        "cluster.workers": "The most trials that run at once, each on one worker. Default: as many as fit.",
        "cluster.threads": "CPU threads per trial. Default: 1.",
        "cluster.max_restarts": "How often a trial whose worker failed is restarted.",
        "cluster.min_workers": _FOR_THE_RECIPE,
        "cluster.wait_seconds": _FOR_THE_RECIPE,
        "cluster.timeout_seconds": _FOR_THE_RECIPE,
        "train.refit": _FOR_THE_RECIPE,
    },
)


@dataclass(frozen=True)
class Search:
    """`recipe` is the path of the best trial's settings. `trials` are those of `search.json`, best first."""

    dir: str
    recipe: str
    trials: list[dict[str, Any]] = field(repr=False)


@process_state_kept()
def tune(*arguments: Any, **sections: Any) -> Search:
    """Searches for the settings with the best validation metric, and writes them as a recipe for train.

    Takes the command's arguments, and sections as mappings: `tune(tune={"space": {"model.dim": [32, 64]}})`.
    """
    given, table = VERB.read(arguments, sections)
    from seqrec_dist.runs.search import run_search  # only now, so that --help and a mistyped setting answer at once

    folder, recipe, outcomes = run_search(given, table)
    return Search(str(folder), str(recipe), list(map(asdict, outcomes)))


if __name__ == "__main__":
    VERB.run(tune, sys.argv[1:])
