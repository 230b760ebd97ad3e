"""The refit: after the test, training goes on from the chosen weights on all events, to give the model that is served.

A refit has a folder within its run. `run.json` names that folder only once its model is saved.
"""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.saved_model import INDEX, SavedModel
from seqrec_dist.core.event_columns import codings_to_learn
from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.data.dataset import Manifest
from seqrec_dist.distributed.messages import EpochRecord
from seqrec_dist.runs.data import unsplit_dataset
from seqrec_dist.runs.identity import RunIdentity
from seqrec_dist.runs.opening import OpenRun
from seqrec_dist.training.job import Job
from seqrec_dist.training.settings import TrainSettings

FORMAT_VERSION = 1
_STATE = "refit.json"
# A refit takes this share of the epochs that validation chose, or if that is less, of the run's targets.
_SHARE = 0.6
# An update trains briefly, and its newest events are held out. So it learns those here.
_UPDATE_EPOCHS = 3


@dataclass(frozen=True)
class _State:
    """The content of `refit.json`: the `step` of the weights that a refit starts from, its limits, and its end."""

    step: int
    epochs: int
    max_steps: int | None
    finished: bool = False

    def write(self, folder: RunFolder) -> None:
        (folder.root / _STATE).write_json({"format_version": FORMAT_VERSION} | asdict(self))


def refit(
    run: OpenRun, step: int, history: list[EpochRecord], work: Callable[[Job], None], say: Callable[[str], None]
) -> None:
    """Has the workers `work` on the refit of the model of `step`, unless that is finished, and then serves it."""
    chosen = next(record.epoch for record in history if record.step == step)
    folder = run.job.folder.refit(chosen)
    stored = _read_state(folder.root)
    epochs = refit_epochs(run.job.dataset.manifest, chosen, len(history))
    state = _State(
        step, max(epochs, _UPDATE_EPOCHS) if run.identity.is_update else epochs, run.settings.train.max_steps
    )
    # Release 0.1.0 trained a refit as a run of its own.
    as_a_run = RunIdentity.read(folder)
    finished = as_a_run.finished if as_a_run else stored == replace(state, finished=True)
    if not (finished and (folder.model / INDEX).is_file()):
        run.serve(run.identity.refit, due=True)
        if stored != state:
            _clear(folder, but=[folder.model])  # which may be the one that is served until this refit replaces it
            state.write(folder)
        say(f"Refitting on all events for {state.epochs} epoch{'s' * (state.epochs > 1)}")
        work(_job(run, folder, state.epochs, say))
        run.job.lease.confirm()
        replace(state, finished=True).write(folder)
    run.serve(folder.root.name)
    if _read_state(folder.root):
        _clear(folder, but=[folder.model, folder.history, folder.tensorboard, folder.root / _STATE])
    for other in run.job.folder.root.children():
        if other != folder.root and re.fullmatch(r"refit-\d+", other.name) and _read_state(other):
            other.remove()


def refit_epochs(manifest: Manifest, chosen: int, trained: int) -> int:
    """The length of a refit, for a run that `trained` so many epochs on this dataset, of which one was `chosen`."""
    epoch_cost = (manifest.events - manifest.users) / manifest.train_positions
    return max(round(_SHARE * min(chosen, trained / epoch_cost)), 1)


def _job(run: OpenRun, folder: RunFolder, epochs: int, say: Callable[[str], None]) -> Job:
    data = run.settings.data
    dataset = unsplit_dataset(run.job.dataset, data.min_events, data.path, folder.data, say)
    if not folder.trained.is_file():
        run.trained.followed_by(dataset, {}).write(folder.trained)
    settings = replace(run.settings, train=_train_settings(run.settings.train, epochs))
    chosen = SavedModel.open(run.job.folder.model)
    codings = codings_to_learn(dataset.manifest.codings, chosen.codings)
    return Job(
        settings, dataset, folder, run.job.lease, chosen, "refit", {}, codings, chosen.adjustment, chosen.likeness
    )


def _train_settings(train: TrainSettings, epochs: int) -> TrainSettings:
    """The run's own rates. Weights that have trained need no warm-up, and a decay is fitted to the refit's length."""
    return replace(train, epochs=epochs, warmup_steps=0, decay_epochs=epochs if train.decay_epochs else 0)


def _read_state(folder: Location) -> _State | None:
    if not (folder / _STATE).is_file():
        return None
    content = read_versioned(folder / _STATE, FORMAT_VERSION)
    del content["format_version"]
    return _State(**content)


def _clear(folder: RunFolder, but: list[Location]) -> None:
    for child in folder.root.children():
        if child not in but:
            child.remove()
