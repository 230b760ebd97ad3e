"""Chooses which of a run's models is evaluated on a dataset, or starts a run on it, and which targets then count."""

from collections.abc import Sequence
from dataclasses import dataclass

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.saved_model import TRAINED, SavedModel
from seqrec_dist.artifacts.trained import Trained
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import HELD_OUT, Dataset, KnownTargets, Split
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.leaks import known_targets
from seqrec_dist.runs.finished import served_model, validated_model
from seqrec_dist.runs.identity import stored_dataset, stored_values

# So many new targets are enough to measure a served model on, however many more are new to the validated one.
_ENOUGH_TARGETS = 1000


@dataclass(frozen=True)
class ModelChoice:
    """A model of each run, and the held-out targets that any of them has trained on."""

    models: list[SavedModel]
    known: KnownTargets

    def new_targets(self, dataset: Dataset, split: Split) -> int:
        return dataset.manifest.users_in(split) - int(self.known[split].sum() if split in self.known else 0)


def choose_models(
    validated: list[SavedModel], served: list[SavedModel], dataset: Dataset, needed: Sequence[Split]
) -> ModelChoice:
    """The `served` models if enough targets of each `needed` split are new to them, and else the `validated` ones.

    Two runs are compared by their served models if any target is new to both.
    A dataset that leaves no new target in one of those splits is refused.
    """
    needed = [split for split in needed if dataset.manifest.users_in(split)]
    if late := [saved for saved in validated if _ends_after_cut(saved, dataset)]:
        raise UserError(
            f"The model in {late[0].folder} was trained on events after data.cut, so these test metrics would not "
            "be honest. Use a data.cut after its last event, or train with data.split=none."
        )
    choice = _choice(validated, dataset)
    honest = not any(_ends_after_cut(saved, dataset) for saved in served)
    if served != validated and honest and validated[0].origin.dataset != dataset.manifest.fingerprint:
        newer = _choice(served, dataset)
        most = _ENOUGH_TARGETS if len(served) == 1 else 1
        enough = {split: max(min(choice.new_targets(dataset, split) / 2, most), 1) for split in needed}
        if all(newer.new_targets(dataset, split) >= enough[split] for split in needed):
            return newer
    for split in reversed(needed):
        if not choice.new_targets(dataset, split):
            saved = min(validated, key=lambda each: _choice([each], dataset).new_targets(dataset, split))
            raise UserError(
                f"The model in {saved.folder} has trained on every {HELD_OUT[split]} target of this log, as far "
                "as can be told, so its metrics would not be honest. Use a log with newer events, or train with "
                "data.split=none."
            )
    return choice


def choose_warm_start(
    init_from: str | None, dataset: Dataset, for_search: bool = False
) -> tuple[SavedModel | None, KnownTargets]:
    """The model that a run on this dataset starts from, if any, and the held-out targets that it has trained on.

    An update goes on from the served model if any test target is new to it, so that nothing it has learned is lost.
    A search needs enough validation targets to choose by.
    """
    if init_from is None:
        return None, {}
    validated, served = validated_model(run := Location.parse(init_from)), served_model(run)
    facts = dataset.manifest.item_facts
    if validated.reads_content and not (facts and facts.width):
        raise UserError(f"The model of {init_from} reads its items' content. Give today's catalog as data.items.")
    if not (for_search or validated.origin.dataset == dataset.manifest.fingerprint or _ends_after_cut(served, dataset)):
        choice = _choice([served], dataset)
        if choice.new_targets(dataset, "test"):
            return served, choice.known
    choice = choose_models([validated], [served], dataset, list(HELD_OUT))
    return choice.models[0], choice.known


def trained_events(saved: SavedModel) -> Trained:
    """What a model has trained on. For one of version 1, that is known only while its run has all that it read."""
    if not saved.is_version_1:
        return Trained.open(saved.file(TRAINED))
    run, origin = RunFolder(saved.folder.parent), saved.origin
    dataset = stored_dataset(run, origin.dataset)
    if dataset and stored_values(run).get("train.init_from") is None:
        return Trained().followed_by(dataset, {})
    return Trained.unlisted(origin.dataset, origin.train_until)


def _ends_after_cut(saved: SavedModel, dataset: Dataset) -> bool:
    """Whether the model has trained on the test period of a time split, be it on other users' events."""
    cut, until = dataset.manifest.cut, saved.origin.train_until
    return cut is not None and until is not None and cut <= until


def _choice(models: list[SavedModel], dataset: Dataset) -> ModelChoice:
    known: KnownTargets = {}
    for saved in models:
        for split, flags in known_targets(trained_events(saved), dataset).items():
            known[split] = known.get(split, False) | flags
    return ModelChoice(models, known)
