"""Trains a run to its end on the driver: launches the workers, writes the report, and refits."""

from typing import Any

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.config.checks import unread_keys
from seqrec_dist.config.given import Given
from seqrec_dist.config.recipes import settings_yaml
from seqrec_dist.config.schema import entry_of
from seqrec_dist.distributed.messages import EpochRecord
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.results import Assessment
from seqrec_dist.launch.launcher import launch
from seqrec_dist.launch.settings import ClusterSettings
from seqrec_dist.launch.task import Task
from seqrec_dist.report.page import render_page
from seqrec_dist.report.summary import describe_choice, describe_dataset, describe_evaluation, describe_model
from seqrec_dist.report.terminal import Terminal
from seqrec_dist.runs.finished import describe_served, served_model
from seqrec_dist.runs.opening import OpenRun, open_run
from seqrec_dist.runs.refit import refit
from seqrec_dist.training.job import Job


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
        if run.refits:
            refit(run, assessment.step, history, lambda job: _work(job, settings.cluster, Terminal()), terminal.say)
        else:
            run.serve(None)
        terminal.say(f"{describe_served(folder.root, served_model(folder.root))}\nReport: {folder.report}")
    return folder, assessment


def _train(run: OpenRun, terminal: Terminal) -> tuple[Assessment, list[EpochRecord]]:
    """Launches the workers and writes the report. Returns the metrics and the history that they left."""
    settings, folder, dataset = run.settings, run.job.folder, run.job.dataset
    summary = describe_dataset(dataset.manifest)
    terminal.say(f"{summary}\n{describe_evaluation(dataset, settings.eval, run.job.known)}")
    if run.job.start_from:
        terminal.say(describe_model(run.job.start_from, "Warm start"))
    unread = dict(unread_keys(settings))
    by_log = (key for key in run.identity.chosen if entry_of(key).option.by_log and key not in unread)
    if chosen := {key: run.identity.settings[key] for key in by_log}:
        terminal.say(describe_choice(chosen))
    run.start()
    _work(run.job, settings.cluster, terminal)
    assessment, history = _read_results(folder)
    title = f"{settings.model.name}: {folder.root.name}"
    folder.report.write(render_page(title, settings.eval.metric, assessment, history, summary, settings_yaml(settings)))
    run.finish()
    return assessment, history


def _work(job: Job, cluster: ClusterSettings, terminal: Terminal) -> None:
    with terminal:
        launch(Task("seqrec_dist.training.worker:work", job), cluster, terminal.show, stoppable=True)


def _read_results(folder: RunFolder) -> tuple[Assessment, list[EpochRecord]]:
    try:
        return Assessment.from_json(folder.metrics.read_json()), folder.read_history()
    except ValueError as error:
        raise UserError(
            f"{folder.metrics} or {folder.history.name} is damaged ({error}). Remove {folder.metrics.name}, and the "
            "same command writes both again from the last checkpoint."
        ) from error
