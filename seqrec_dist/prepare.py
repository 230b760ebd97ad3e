"""`python -m seqrec_dist.prepare [RECIPE] data.path=LOG out=FOLDER [key=value ...]`"""

from typing import TYPE_CHECKING, Any

from seqrec_dist import cli
from seqrec_dist.config import load_settings
from seqrec_dist.errors import UserError

if TYPE_CHECKING:
    from seqrec_dist.data.dataset import Dataset


def prepare(*arguments: str, **sections: Any) -> "Dataset":
    """Turns a raw log into a dataset that any number of runs can train on.

    Takes the command's arguments, and sections as mappings: `prepare(data={"path": "log.csv"}, out="dataset")`.
    """
    settings = load_settings(arguments, sections)
    if settings.out is None:
        raise UserError("Say where the dataset goes, with out=FOLDER.")
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.data.build import prepare_log
    from seqrec_dist.data.source import find_source
    from seqrec_dist.report.summary import describe_dataset
    from seqrec_dist.report.terminal import Terminal
    from seqrec_dist.runs import lasting_location

    say = Terminal().say
    dataset = prepare_log(find_source(settings.data.path), settings.data, lasting_location("out", settings.out), say)
    say(describe_dataset(dataset.manifest))
    say(f"Dataset: {dataset.folder}")
    return dataset


if __name__ == "__main__":
    cli.main(prepare, ["data", "out"])
