"""`seqrec prepare [RECIPE] data.path=LOG out=FOLDER [key=value ...]`"""

import sys
from typing import TYPE_CHECKING, Any

from seqrec_dist.cli import Verb
from seqrec_dist.config.checks import check
from seqrec_dist.config.schema import compose
from seqrec_dist.errors import UserError
from seqrec_dist.launch.guest import process_state_kept

if TYPE_CHECKING:
    from seqrec_dist.data.dataset import Dataset

VERB = Verb(
    "prepare",
    "[RECIPE] data.path=LOG out=FOLDER [key=value ...]",
    "Turns a raw log into a dataset that any number of runs can train on.",
    ("data", "out"),
    meanings={
        "data.path": "A raw log (file, folder, glob or URI), or a benchmark: ml-1m, ml-20m, steam, amazon-CATEGORY. "
        "Default: a built-in synthetic log.",
        "out": "The dataset's folder (path or URI). Required.",
    },
)


@process_state_kept()
def prepare(*arguments: Any, **sections: Any) -> "Dataset":
    """Turns a raw log into a dataset that any number of runs can train on.

    Takes the command's arguments, and sections as mappings: `prepare(data={"path": "log.csv"}, out="dataset")`.
    A pandas, Polars or Arrow table among the arguments is the log.
    """
    given, table = VERB.read(arguments, sections)
    settings = compose(given.values)
    check(settings)
    if settings.out is None:
        raise UserError("Say where the dataset goes, with out=FOLDER.")
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.core.storage import Location
    from seqrec_dist.data.build.builder import prepare_log
    from seqrec_dist.data.dataset import is_prepared
    from seqrec_dist.data.logs.source import find_sources
    from seqrec_dist.launch.partitions import run_tasks
    from seqrec_dist.report.summary import describe_dataset
    from seqrec_dist.report.terminal import Terminal

    if is_prepared(settings.data.path):
        raise UserError(f"{settings.data.path} is a prepared dataset already. Give its raw log as data.path.")
    say, out = Terminal().say, Location.lasting("out", settings.out)
    dataset = prepare_log(find_sources(settings.data, table, say), settings.data, out, run_tasks, say)
    say(describe_dataset(dataset.manifest))
    say(f"Dataset: {dataset.folder}")
    return dataset


if __name__ == "__main__":
    VERB.run(prepare, sys.argv[1:])
