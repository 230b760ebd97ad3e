"""`python -m seqrec_dist.train [RECIPE] [key=value ...]`"""

from dataclasses import dataclass
from typing import Any

from seqrec_dist import cli
from seqrec_dist.config import load_settings, split_table
from seqrec_dist.errors import UserError


@dataclass(frozen=True)
class Run:
    dir: str
    metrics: dict[str, Any]


def train(*arguments: Any, **sections: Any) -> Run:
    """Trains a model on a log, or resumes its run, and tests the best one by validation.

    Takes the command's arguments, and sections as mappings: `train("sasrec-paper", data={"path": "log.csv"})`.
    A pandas, Polars or Arrow table among the arguments is the log.
    """
    table, words = split_table(arguments)
    settings = load_settings(words, sections)
    if settings.out:
        raise UserError("train does not take out. A run is written to run.dir.")
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.report.summary import describe_dataset, describe_evaluation
    from seqrec_dist.report.terminal import Terminal
    from seqrec_dist.runs import open_run

    with Terminal(settings.eval.metric) as terminal, open_run(settings, terminal.say, table) as run:
        folder = run.job.folder
        if run.finished:
            terminal.say("This run is finished. A higher train.epochs, .max_steps or .patience continues it.")
        else:
            terminal.say(describe_dataset(run.job.dataset.manifest))
            terminal.say(describe_evaluation(run.job.dataset, settings.eval))
            from seqrec_dist.launch.launcher import launch

            run.start(settings)
            launch(run.job, settings.cluster, terminal.show)
            run.finish()
        metrics = folder.metrics.read_json()
    terminal.metrics(metrics)
    terminal.say(f"Model: {folder.model}")
    return Run(str(folder.root), metrics)


if __name__ == "__main__":
    cli.main(train, ["data", "run", "model", "loss", "train", "checkpoint", "eval", "cluster"])
