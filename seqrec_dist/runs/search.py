"""Runs a search on the driver: checks its points, prepares the log once, and writes the best trial as a recipe."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.lease import hold_lease
from seqrec_dist.config.checks import ignored_keys, refuse_ignored
from seqrec_dist.config.given import Given
from seqrec_dist.config.recipes import recipe_yaml
from seqrec_dist.config.schema import ENTRIES, Settings, compose, literal
from seqrec_dist.core.storage import Location
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.launch.ray_search import search
from seqrec_dist.report.summary import describe_model
from seqrec_dist.report.terminal import Terminal
from seqrec_dist.runs.data import find_data, lasting_further_paths, lasting_path, training_dataset
from seqrec_dist.runs.default_folder import default_folder
from seqrec_dist.runs.inheritance import with_inherited
from seqrec_dist.runs.model_choice import choose_warm_start
from seqrec_dist.runs.opening import open_warm_start, require_imports
from seqrec_dist.runs.outputs import files_of_run, refuse_inputs, refuse_run_in_log
from seqrec_dist.runs.resolve import preview, resolve
from seqrec_dist.runs.trials import Outcome, Trial, plan_trials
from seqrec_dist.tuning.space import points

FORMAT_VERSION = 1
_INDEX = "search.json"


def run_search(given: Given, table: Any) -> tuple[Location, Location, list[Outcome]]:
    """Runs or resumes the search. Returns its folder, the best trial's recipe, and the outcomes, best first."""
    given = with_inherited(given.with_values(lasting_further_paths(compose(given.values).data)), table)
    asked, say = compose(given.values), Terminal().say
    whole_numbers = {key for key, entry in ENTRIES.items() if entry.kind in (int, int | None)}
    drawn, warm_start = points(asked.tune, whole_numbers, asked.run.seed), open_warm_start(asked)
    variants = [preview(given.with_values(point), None, warm_start) for point in drawn]
    refuse_ignored(given.with_values(drawn[0]), variants)
    for variant in variants:
        require_imports(variant)

    data = find_data(asked.data, table, say)
    pairs = [*given.recipe.values.items(), *given.arguments.items()]
    pairs = [(key, value) for key, value in pairs if key.partition(".")[0] not in ("tune", "out") and key != "run.dir"]
    shared = dict(pairs)
    place = asked.run.dir or f"{default_folder(data, asked.tune.space, pairs)}-search"
    folder, out = _places(place, asked.out)
    started_from = files_of_run(RunFolder(warm_start.folder.parent)) if warm_start else []
    refuse_inputs(
        out, [given.recipe.file, *asked.data.paths, folder.data, folder.root / "trials", *started_from], folder
    )
    refuse_run_in_log(folder, asked.data.path)
    index = folder.root / _INDEX
    say(f"Search: {folder.root}")

    with hold_lease(folder.leases, say):
        if not index.is_file():
            index.write_json({"format_version": FORMAT_VERSION, "trials": []})
        dataset = training_dataset(data, variants[0].data, folder.data, say).with_repeats()
        if not dataset.manifest.users_in("valid"):
            raise UserError("The log has no validation targets, so there is nothing to choose by.")
        warm_start, _ = choose_warm_start(asked.train.init_from, dataset, for_search=True)
        if warm_start:
            say(describe_model(warm_start, "Warm start"))
        first = resolve(given.with_values(drawn[0]), dataset.manifest, None, warm_start)
        measure = f"{first.eval.protocols[0]} {first.eval.metric}"
        outcomes = _run_trials(plan_trials(drawn, shared, first, dataset, folder.root / "trials"), asked, measure, say)
        index.write_json({"format_version": FORMAT_VERSION, "metric": measure, "trials": list(map(asdict, outcomes))})

    best = outcomes[0]
    if best.value is None:
        raise UserError(f"Every trial failed. The first cause: {best.error}")
    path = lasting_path(asked.data.path, data) if table is None else str(dataset.folder)
    values = shared | literal(best.settings | {"data.path": path})
    # Other trials' models may have read settings that the best one does not, and train would refuse those.
    unread = ignored_keys(variants[drawn.index(best.settings)])
    out.write(recipe_yaml({key: value for key, value in values.items() if key not in unread}))
    say(f"Best: {best}\nTrain and test it with: seqrec train {out}")
    return folder.root, out, outcomes


def _places(place: str, out: str | None) -> tuple[RunFolder, Location]:
    """The search's folder and the file for the best recipe. Places that hold something else are refused."""
    root = Location.lasting("run.dir", place)
    folder = RunFolder(root)
    if root.is_file() or (not (root / _INDEX).is_file() and set(folder.contents) & set(root.children())):
        raise UserError(f"{root} holds something other than a search. Choose an empty or new run.dir.")
    recipe = Location.lasting("out", out) if out else root / "best.yaml"
    if recipe.is_folder() or not recipe.name.endswith((".yaml", ".yml")):
        raise UserError(f"out={recipe} must name a YAML file, for the best recipe.")
    return folder, recipe


def _run_trials(trials: list[Trial], asked: Settings, measure: str, say: Callable[[str], None]) -> list[Outcome]:
    """Runs those that have not ended. Returns all outcomes, best first."""
    ended = sum(trial.ended for trial in trials)
    say(f"{len(trials)} trials, of which {ended} have ended. They are compared by validation {measure}.")
    if ended < len(trials):
        try:
            search(trials, asked.cluster, asked.tune.grace_epochs, lambda number: _end(trials[number]))
        except KeyboardInterrupt as interrupt:
            raise Stopped("Stopped. The same command carries on.") from interrupt
    return sorted((trial.outcome() for trial in trials), key=lambda o: 1 if o.value is None else -o.value)


def _end(trial: Trial) -> None:
    trial.end()
    print(trial.outcome(), flush=True)
