"""`python -m seqrec_dist.evaluate run.dir=RUN [key=value ...]`"""

from typing import Any

from seqrec_dist import cli
from seqrec_dist.errors import UserError

KEYS = ["run.dir", "data", "eval", "cluster", "out", "compare"]


def evaluate(*arguments: Any, **sections: Any) -> dict[str, Any]:
    """Evaluates a run's model by any protocol, on its own data or a newer log, and compares it with another run.

    Takes the command's arguments, sections as mappings, and a table as the log. Returns what it writes to `out`.
    """
    # Imported here so that --help answers at once.
    from seqrec_dist.artifacts.saved_model import SavedModel
    from seqrec_dist.core.storage import Location
    from seqrec_dist.runs.finished import ServedRun

    run = ServedRun.open("evaluate", KEYS, arguments, sections)
    settings, saved = run.settings, SavedModel.open(run.folder.model)
    out = run.output_file(settings.out) if settings.out else run.folder.evaluation
    other = SavedModel.open(Location.parse(settings.compare) / "model") if settings.compare else None
    if other and other.origin.dataset != saved.origin.dataset:
        raise UserError(f"{settings.compare} was trained on other data or another split, so users cannot be paired.")

    from seqrec_dist.launch.launcher import launch
    from seqrec_dist.launch.task import Task
    from seqrec_dist.report.summary import describe_evaluation
    from seqrec_dist.report.terminal import Terminal
    from seqrec_dist.serving.jobs import Evaluate

    terminal = Terminal(settings.eval.metric)
    with run.dataset(whole=False, say=terminal.say) as dataset:
        if not dataset.users("test"):
            raise UserError("No user has a held-out event. Give a newer log, with data.split=time and data.cut=DATE.")
        saved.refuse_known_targets(dataset)
        terminal.say(describe_evaluation(dataset, settings.eval))
        task = Task("seqrec_dist.serving.workers:evaluate", Evaluate(saved, dataset, settings.eval, other))
        metrics: dict[str, Any] = launch(task, settings.cluster, terminal.show)
    out.write_json(metrics)
    terminal.metrics(metrics)
    terminal.analyses(metrics)
    terminal.say(f"Metrics: {out}")
    return metrics


if __name__ == "__main__":
    cli.main(evaluate, KEYS)
