"""Evaluates a finished run on the driver: chooses the models and the targets, and launches the workers."""

from dataclasses import replace

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.core.storage import Location
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.feasibility import check_evaluation_on
from seqrec_dist.evaluation.results import Assessment
from seqrec_dist.launch import launcher
from seqrec_dist.launch.task import Task
from seqrec_dist.report.summary import describe_evaluation, describe_missing_columns, describe_model
from seqrec_dist.report.terminal import Terminal
from seqrec_dist.runs.defaults import default_targets
from seqrec_dist.runs.finished import FinishedRun, served_model, trusted, validated_model, with_current
from seqrec_dist.runs.model_choice import choose_models
from seqrec_dist.serving.jobs import Evaluate


def evaluate_run(run: FinishedRun, terminal: Terminal) -> Assessment:
    settings = run.settings
    places = [run.folder.root, *([Location.parse(settings.compare)] if settings.compare else [])]

    def find() -> tuple[list[SavedModel], list[SavedModel]]:
        validated = [trusted(validated_model(place), settings.trust_code) for place in places]
        return validated, [trusted(served_model(place), settings.trust_code) for place in places]

    find()  # a model that is missing or not trusted is refused before any work
    with run.dataset(whole=False, say=terminal.say) as dataset:
        if not dataset.manifest.users_in("test"):
            raise UserError("No user has a held-out event. Give a newer log, with data.split=time and data.cut=DATE.")
        asked = replace(settings.eval, targets=settings.eval.targets or default_targets(dataset.manifest))

        def rank(found: tuple[list[SavedModel], list[SavedModel]]) -> Assessment:
            choice = choose_models(*found, dataset, ["test"])
            saved, *others = choice.models
            check_evaluation_on(asked, dataset.manifest, saved.types)
            users = dataset.manifest.users_in("test", asked.targets == "each")
            if "test" in choice.known and choice.known["test"][:users].all():
                raise UserError("Only users who start in the test period have new targets. Set eval.targets=each.")
            terminal.say("\n".join(map(describe_model, choice.models)))
            for line in describe_missing_columns(saved, dataset.manifest):
                terminal.say(line)
            terminal.say(describe_evaluation(dataset, asked, choice.known))
            job = Evaluate(saved, dataset, asked, next(iter(others), None), choice.known)
            return launcher.launch(Task("seqrec_dist.serving.workers:evaluate", job), settings.cluster, terminal.show)

        return with_current(find, rank)
