"""`seqrec train [RECIPE] [key=value ...]`"""

import sys
from dataclasses import dataclass, field
from typing import Any

from seqrec_dist.cli import TRAINING, Verb
from seqrec_dist.launch.guest import process_state_kept

VERB = Verb(
    "train",
    "[RECIPE] [key=value ...]",
    "Trains a model on a log, or resumes its run, tests the one that validation chose, and refits it on all events.",
    TRAINING,
)


@dataclass(frozen=True)
class Run:
    """A finished run, which stands for its folder wherever a path is taken. `metrics` is its `metrics.json`."""

    dir: str
    metrics: dict[str, Any] = field(repr=False)

    def __fspath__(self) -> str:
        return self.dir


@process_state_kept()
def train(*arguments: Any, **sections: Any) -> Run:
    """Trains a model on a log, or resumes its run, tests the one that validation chose, and refits it on all events.

    Takes the command's arguments, and sections as mappings: `train("sasrec-paper", data={"path": "log.csv"})`.
    A pandas, Polars or Arrow table among the arguments is the log.
    """
    given, table = VERB.read(arguments, sections)
    from seqrec_dist.runs.training import train_run  # only now, so that --help and a mistyped setting answer at once

    folder, assessment = train_run(given, table)
    return Run(str(folder.root), assessment.to_json())


if __name__ == "__main__":
    VERB.run(train, sys.argv[1:])
