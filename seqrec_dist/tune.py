"""`python -m seqrec_dist.tune [RECIPE] tune.space.KEY=[...] [key=value ...]`"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seqrec_dist import cli
from seqrec_dist.config.schema import Given, Settings, compose, entries, given_settings, recipe_yaml, split_table
from seqrec_dist.errors import Stopped, UserError

if TYPE_CHECKING:
    from seqrec_dist.runs.trials import Trial

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Search:
    """`recipe` is the path of the best trial's settings. `trials` are the outcomes, best first."""

    dir: str
    recipe: str
    trials: list[dict[str, Any]]


def tune(*arguments: Any, **sections: Any) -> Search:
    """Searches for the settings with the best validation metric, and writes them as a recipe for train.

    Takes the command's arguments, and sections as mappings: `tune(tune={"space": {"model.dim": [32, 64]}})`.
    """
    from seqrec_dist.tuning.space import points

    table, words = split_table(arguments)
    given = given_settings(words, sections)
    settings = compose(given)
    whole_numbers = {entry.key for entry in entries(settings) if entry.kind in (int, int | None)}
    chosen = points(settings.tune, whole_numbers, settings.run.seed)
    for point in chosen:
        compose([*given, *point.items()])  # a bad one is refused before any work
    return _search(settings, given, chosen, table)


def _search(settings: Settings, given: Given, chosen: list[dict[str, Any]], table: Any) -> Search:
    # Imported here so that --help and a mistyped setting answer at once.
    from seqrec_dist.artifacts.folder import RunFolder
    from seqrec_dist.artifacts.lease import hold_lease
    from seqrec_dist.core.storage import Location
    from seqrec_dist.launch.ray_search import search
    from seqrec_dist.report.terminal import Terminal
    from seqrec_dist.runs.opening import dataset_in, default_folder, find_data
    from seqrec_dist.runs.trials import plan_trials

    say = Terminal().say
    data = find_data(settings, table, say)
    given = [(key, value) for key, value in given if key.partition(".")[0] not in ("tune", "out") and key != "run.dir"]
    root = Location.lasting("run.dir", settings.run.dir or f"{default_folder(data, settings.tune.space, given)}-search")
    folder, index = RunFolder(root), root / "search.json"
    if root.is_file() or (not index.is_file() and set(folder.contents) & set(root.children())):
        raise UserError(f"{root} holds something other than a search. Choose an empty or new run.dir.")
    out = Location.lasting("out", settings.out) if settings.out else root / "best.yaml"
    if out.is_folder() or not out.name.endswith((".yaml", ".yml")):
        raise UserError(f"out={out} must name a YAML file, for the best recipe.")
    say(f"Search: {root}")

    with hold_lease(folder.leases, say):
        if not index.is_file():
            index.write_json({"format_version": FORMAT_VERSION, "trials": []})
        dataset = dataset_in(folder, data, settings, say)
        if not dataset.users("valid"):
            raise UserError("The log has no validation targets, so there is nothing to choose by.")
        trials = plan_trials(chosen, given, settings, dataset, root / "trials")
        measure, done = f"{settings.eval.protocols[0]} {settings.eval.metric}", sum(trial.ended for trial in trials)
        say(f"{len(trials)} trials, of which {done} have ended. They are compared by validation {measure}.")
        if done < len(trials):
            try:
                search(trials, settings.cluster, settings.tune.grace_epochs, lambda number: _end(trials[number]))
            except KeyboardInterrupt as interrupt:
                raise Stopped("Stopped. The same command carries on.") from interrupt
        outcomes = sorted((trial.outcome() for trial in trials), key=lambda o: 1 if o["value"] is None else -o["value"])
        index.write_json({"format_version": FORMAT_VERSION, "metric": measure, "trials": outcomes})
    if outcomes[0]["value"] is None:
        raise UserError(f"Every trial failed. The first cause: {outcomes[0]['error']}")
    path = settings.data.path if table is None else str(dataset.folder)
    out.write(recipe_yaml([*given, *outcomes[0]["settings"].items()], path))
    say(f"Best: {_describe(outcomes[0])}\nTrain and test it with: python -m seqrec_dist.train {out}")
    return Search(str(root), str(out), outcomes)


def _end(trial: "Trial") -> None:
    trial.end()
    print(_describe(trial.outcome()), flush=True)


def _describe(outcome: dict[str, Any]) -> str:
    point = " ".join(f"{key}={value}" for key, value in outcome["settings"].items())
    if outcome["value"] is None:
        return f"{point}: failed. {outcome['error']}"
    return f"{point}: {outcome['value']:.4f} at epoch {outcome['epoch']} of {outcome['epochs']}"


if __name__ == "__main__":
    cli.main(tune, ["data", "run", "model", "loss", "train", "checkpoint", "eval", "cluster", "tune", "out"])
