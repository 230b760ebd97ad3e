"""Trains a run to its end on the driver: launches the workers, writes the report, and refits."""

from typing import Any

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.config.checks import unread_keys
from seqrec_dist.config.given import Given
from seqrec_dist.config.recipes import Recipe, settings_yaml
from seqrec_dist.config.schema import entry_of, literal, values_of
from seqrec_dist.distributed.messages import EpochRecord
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.results import Assessment
from seqrec_dist.launch.launcher import launch
from seqrec_dist.launch.task import Task
from seqrec_dist.report.page import render_page
from seqrec_dist.report.summary import describe_choice, describe_dataset, describe_evaluation
from seqrec_dist.report.terminal import Terminal
from seqrec_dist.runs.opening import OpenRun, open_run


def train_run(given: Given, table: Any) -> tuple[RunFolder, Assessment]:
    """Trains or resumes the run that `given` describes, unless it is finished. Returns its folder and its metrics."""
    with open_run(given, Terminal().say, table) as run:
        settings, folder = run.settings, run.job.folder
        terminal = Terminal(settings.eval.metric)
        if run.finished:
            terminal.say("This run is finished. A higher train.epochs, .max_steps or .patience continues it.")
            assessment, history = _read_results(folder)
        else:
            assessment, history = _train(run, terminal)
        terminal.metrics(assessment)
        terminal.say(f"Model: {folder.model}\nReport: {folder.report}")
        if settings.train.refit:
            epochs = next(record.epoch for record in history if record.step == assessment.step)
            terminal.say(f"Refitting on all events for {epochs} epochs")
            refit, _ = train_run(_refit_given(run, epochs, table), table)
            run.finish(refit.root.name)
    return folder, assessment


def _train(run: OpenRun, terminal: Terminal) -> tuple[Assessment, list[EpochRecord]]:
    """Launches the workers and writes the report. Returns the metrics and the history that they left."""
    settings, folder, dataset = run.settings, run.job.folder, run.job.dataset
    summary = describe_dataset(dataset.manifest)
    terminal.say(f"{summary}\n{describe_evaluation(dataset, settings.eval)}")
    unread = dict(unread_keys(settings))
    by_log = (key for key in run.identity.chosen if entry_of(key).option.by_log and key not in unread)
    if chosen := {key: run.identity.settings[key] for key in by_log}:
        terminal.say(describe_choice(chosen))
    run.start()
    with terminal:
        launch(Task("seqrec_dist.training.worker:work", run.job), settings.cluster, terminal.show, stoppable=True)
    assessment, history = _read_results(folder)
    title = f"{settings.model.name}: {folder.root.name}"
    folder.report.write(render_page(title, settings.eval.metric, assessment, history, summary, settings_yaml(settings)))
    run.finish(run.identity.refit if settings.train.refit else None)  # an earlier refit serves until the next is done
    return assessment, history


def _read_results(folder: RunFolder) -> tuple[Assessment, list[EpochRecord]]:
    try:
        return Assessment.from_json(folder.metrics.read_json()), folder.read_history()
    except ValueError as error:
        raise UserError(
            f"{folder.metrics} or {folder.history.name} is damaged ({error}). Remove {folder.metrics.name}, and the "
            "same command writes both again from the last checkpoint."
        ) from error


def _refit_given(run: OpenRun, epochs: int, table: Any) -> Given:
    """The run's own settings, for this many epochs on all events, in a folder within the run."""
    changes = {
        "run.dir": str(run.job.folder.root / f"refit-{epochs}"),
        "data.path": run.settings.data.path if table is None else None,
        "data.split": "none",
        "data.cut": None,
        "train.epochs": epochs,
        "train.max_steps": None,
        "train.refit": False,
        "eval.max_users": None,
        "eval.valid_after": None,
        "trust_code": True,  # the run has imported its code already
    }
    return Given(Recipe(literal(values_of(run.settings)), from_run=True)).with_values(changes)
