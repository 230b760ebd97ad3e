"""`python -m seqrec_dist.train [RECIPE] [key=value ...]`"""

import json
from dataclasses import dataclass
from typing import Any

from seqrec_dist import cli
from seqrec_dist.config.schema import Given, compose, given_settings, split_table, to_yaml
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
    given = given_settings(words, sections)
    if compose(given).out:
        raise UserError("train does not take out. A run is written to run.dir.")
    return _train(given, table)


def _train(given: Given, table: Any) -> Run:
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.launch.launcher import launch
    from seqrec_dist.launch.task import Task
    from seqrec_dist.report.page import render_page
    from seqrec_dist.report.summary import describe_choice, describe_dataset, describe_evaluation
    from seqrec_dist.report.terminal import Terminal
    from seqrec_dist.runs.defaults import KEYS
    from seqrec_dist.runs.opening import open_run

    terminal = Terminal(compose(given).eval.metric)
    with open_run(given, terminal.say, table) as run:
        settings, folder, summary = run.settings, run.job.folder, describe_dataset(run.job.dataset.manifest)
        if finished := run.finished:
            terminal.say("This run is finished. A higher train.epochs, .max_steps or .patience continues it.")
        else:
            terminal.say(f"{summary}\n{describe_evaluation(run.job.dataset, settings.eval)}")
            if open_keys := [key for key in run.identity["chosen"] if key in KEYS - set(dict(given))]:
                terminal.say(describe_choice({key: run.identity["chosen"][key] for key in open_keys}))
            run.start()
            with terminal:
                task = Task("seqrec_dist.training.worker:work", run.job)
                launch(task, settings.cluster, terminal.show, stoppable=True)
        metrics, history = folder.metrics.read_json(), list(map(json.loads, folder.history.read().splitlines()))
        if not finished:
            title = f"{settings.model.name}: {folder.root.name}"
            folder.report.write(render_page(title, settings.eval.metric, metrics, history, summary, to_yaml(settings)))
            run.finish()
        terminal.metrics(metrics)
        terminal.say(f"Model: {folder.model}\nReport: {folder.report}")
        if settings.train.refit:
            epochs = next(record["epoch"] for record in history if record["step"] == metrics["step"])
            terminal.say(f"Refitting on all events for {epochs} epochs")
            refit: dict[str, Any] = {
                "run.dir": str(folder.root / f"refit-{epochs}"),
                "data.split": "none",
                "data.cut": None,
            }
            refit |= {"train.epochs": epochs, "train.max_steps": None, "train.refit": False}
            same = {"eval.exclude_seen": settings.eval.exclude_seen, **run.identity["chosen"]}
            _train([*same.items(), *given, *given_settings([], refit)], table)
            run.finish(f"refit-{epochs}")
    return Run(str(folder.root), metrics)


if __name__ == "__main__":
    cli.main(train, ["data", "run", "model", "loss", "train", "checkpoint", "eval", "cluster"])
