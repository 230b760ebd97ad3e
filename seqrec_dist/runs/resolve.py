"""The one place where a run's settings are decided. Nothing here reads or writes a file."""

from dataclasses import asdict
from typing import Any

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.config.checks import check
from seqrec_dist.config.given import Given
from seqrec_dist.config.schema import ENTRIES, Settings, compose, entry_of, fixed_values, flatten, literal, values_of
from seqrec_dist.core import dates
from seqrec_dist.core.imports import refuse_untrusted
from seqrec_dist.data.dataset import KnownTargets, Manifest
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.baseline_choice import baselines_for
from seqrec_dist.evaluation.feasibility import check_evaluation_on
from seqrec_dist.runs.defaults import choose_defaults, limits_of_update
from seqrec_dist.runs.identity import EarlierRun

_LIMITS = ("train.epochs", "train.max_steps", "train.patience")
# At their declared defaults, null or auto, these keys ask the run to choose.
_AUTOMATIC = {
    "loss.negatives",
    "loss.sampling",
    "train.lanes",
    "eval.max_users",
    "eval.valid_after",
    "eval.exclude_seen",
    "eval.exclude_types",
    "eval.targets",
}


def resolve(
    given: Given,
    manifest: Manifest,
    earlier: EarlierRun | None = None,
    warm_start: SavedModel | None = None,
    known: KnownTargets | None = None,
) -> Settings:
    """The final, checked settings of a run on this dataset.

    What was given wins. The rest is the `earlier` run's, if this one resumes it. Otherwise it comes from the run of
    `train.init_from`, then from the log's size, and last from the declared defaults. `known` are the held-out targets
    that the `warm_start` has trained on.
    """
    values = _decided(given, earlier, warm_start) | literal(dict(flatten({"data": manifest.settings})))
    if earlier is None:
        values |= choose_defaults(compose(values), values, manifest)
        if warm_start and not set(_LIMITS) & given.values.keys():
            values |= limits_of_update(manifest, known or {}) | given.values
    settings = compose(values)
    _require_trust(given, settings)
    check(settings)
    baselines_for(settings.eval, manifest)  # a resumed run may ask for others
    if earlier is None:
        check_evaluation_on(settings.eval, manifest)
    return settings


def preview(given: Given, earlier: EarlierRun | None = None, warm_start: SavedModel | None = None) -> Settings:
    """The settings as far as they are known before the log is read, which lets a mistake be refused before any work.

    Keys that the log decides hold their declared defaults, and no check looks at those.
    """
    values = _decided(given, earlier, warm_start)
    settings = compose(values)
    _require_trust(given, settings)
    check(settings, undecided=[key for key, entry in ENTRIES.items() if entry.option.by_log and key not in values])
    return settings


def chosen_keys(given: Given, settings: Settings) -> list[str]:
    """The fixed keys and limits that a new run's resolved `settings` do not owe to the user or a declared default."""
    asked = values_of(compose(given.values))
    open_keys = {key for key, entry in ENTRIES.items() if entry.option.by_log} - given.values.keys()
    values = fixed_values(settings) | {key: values_of(settings)[key] for key in _LIMITS}
    return [key for key, value in values.items() if key in open_keys or asked.get(key) != value]


def _decided(given: Given, earlier: EarlierRun | None, warm_start: SavedModel | None) -> dict[str, Any]:
    """The values that do not depend on the log."""
    if earlier:
        return _resumed(given, earlier)
    return _inherited(given, warm_start) if warm_start else given.values


def _require_trust(given: Given, settings: Settings) -> None:
    """Refuses an import path that comes from a run's files and not from the user, unless the user trusts those."""
    for key, name in settings.import_paths.items():
        if key not in given.stated:
            refuse_untrusted(key, name, compose(given.stated).trust_code)


def _resumed(given: Given, earlier: EarlierRun) -> dict[str, Any]:
    """The earlier run's values under those that were given. A change to a fixed one is refused."""
    stored, values = values_of(earlier.settings), given.values
    if given.recipe.name and given.recipe.name == earlier.identity.recipe:
        # A later release may ship other values under this name.
        values = {key: value for key, value in values.items() if key in given.arguments or entry_of(key).option.free}
    values = {key: value for key, value in values.items() if key not in _AUTOMATIC or value != ENTRIES[key].default}
    if _repeats_command(given, earlier):
        stored = {key: value for key, value in stored.items() if key not in _LIMITS or key in earlier.identity.chosen}
    values = literal(stored) | values

    before, now = fixed_values(earlier.settings), fixed_values(compose(values))
    if changes := [f"{k} was {before.get(k)} and is now {v}" for k, v in now.items() if (k, v) not in before.items()]:
        raise UserError(
            f"{earlier.folder.root} holds a run that differs from this one: {'; '.join(changes)}. "
            "Choose another run.dir, or leave these settings out to resume it."
        )
    return values


def _repeats_command(given: Given, earlier: EarlierRun) -> bool:
    """Whether the command names the log and each fixed setting that the run's first command did.

    Then a limit that it leaves out was left out on purpose, as after a trial of a few steps.
    """
    named = given.values.keys() | earlier.identity.chosen
    stored = {key: value for key, value in fixed_values(earlier.settings).items() if not key.startswith("data.")}
    stored["data.path"] = earlier.settings.data.path  # a prepared dataset brings the other data keys along
    return all(key in named or value == entry_of(key).default for key, value in stored.items())


def _inherited(given: Given, warm_start: SavedModel) -> dict[str, Any]:
    """The earlier model's values under those that were given. A change to its shape is refused."""
    theirs = dict(flatten({"model": asdict(warm_start.model)}))
    values: dict[str, Any] = {**given.inherited, **literal(theirs)}
    if warm_start.origin.train_until is not None:
        values["train.old_until"] = dates.iso_date(warm_start.origin.train_until // 1000)
    values |= given.values
    ours = dict(flatten({"model": asdict(compose(values).model)}))
    if differing := [key for key in ours if key != "model.dropout" and ours[key] != theirs.get(key)]:
        listed = " ".join(f"{key}={theirs.get(key)}" for key in differing)
        raise UserError(f"The model of train.init_from has {listed}. Leave such settings out.")
    return values
