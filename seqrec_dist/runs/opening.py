"""Opens a run for training: finds its folder and data, takes its lease, and resolves its settings."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from seqrec_dist.artifacts.folder import RunFolder, has_checkpoint
from seqrec_dist.artifacts.lease import hold_lease
from seqrec_dist.artifacts.saved_model import INDEX, TRAINED, SavedModel
from seqrec_dist.artifacts.trained import Trained
from seqrec_dist.config.checks import refuse_ignored
from seqrec_dist.config.given import Given
from seqrec_dist.config.recipes import settings_yaml
from seqrec_dist.config.schema import Settings, compose, fixed_values
from seqrec_dist.core.event_columns import codings_to_learn
from seqrec_dist.core.imports import import_object
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.errors import UserError
from seqrec_dist.runs.data import Data, find_data, lasting_further_paths, lasting_path, log_digest
from seqrec_dist.runs.default_folder import default_run_folder
from seqrec_dist.runs.identity import EarlierRun, RunIdentity, claim, in_its_run
from seqrec_dist.runs.inheritance import with_inherited
from seqrec_dist.runs.model_choice import choose_warm_start, trained_events
from seqrec_dist.runs.outputs import refuse_run_in_log
from seqrec_dist.runs.own_data import own_dataset, refuse_other_data, resumed_data, was_prepared_anew
from seqrec_dist.runs.resolve import chosen_keys, preview, resolve
from seqrec_dist.training.job import Job, Purpose


@dataclass
class OpenRun:
    """A run whose lease is held. `trained` is what its model will have trained on."""

    settings: Settings
    job: Job
    identity: RunIdentity
    trained: Trained

    @property
    def _limits(self) -> list[Any]:
        train = self.settings.train
        limits = [train.epochs, train.max_steps, train.patience, self.settings.eval.cutoffs]
        return [*limits, train.min_gain] if train.min_gain else limits

    @property
    def finished(self) -> bool:
        folder = self.job.folder
        whole = folder.metrics.is_file() and (folder.model / INDEX).is_file()
        return self.identity.finished == self._limits and whole

    @property
    def refits(self) -> bool:
        return self.settings.train.refit and self.job.dataset.manifest.holds_out

    def start(self) -> None:
        """Records the settings. An earlier refit is served until the run finishes, so a failed start loses nothing."""
        folder = self.job.folder
        if (folder.model / INDEX).is_file() and not has_checkpoint(folder.checkpoints):
            raise UserError(f"{folder.root} has a model but no checkpoint to continue from. Choose another run.dir.")
        # A trial saves no model, so it needs the file only to remember what its warm start knew.
        if self.trained.file != folder.trained and (self.job.purpose != "trial" or self.trained.known):
            self.trained.write(folder.trained)
            self.trained = Trained.open(folder.trained)
        self._record(finished=None, refit_due=self.refits)

    def finish(self) -> None:
        self._record(finished=self._limits)

    def serve(self, refit: str | None, due: bool = False) -> None:
        """Records the folder of the refit that is served, if any, and whether another is `due`."""
        if (refit, due) != (self.identity.refit, self.identity.refit_due):
            self._record(refit=refit, refit_due=due)

    def _record(self, **changes: Any) -> None:
        self.job.lease.confirm()
        self.identity = replace(self.identity, **changes)
        self.identity.write(self.job.folder)
        self.job.folder.config.write(settings_yaml(self.settings))


@contextmanager
def open_run(
    given: Given, say: Callable[[str], None], table: Any = None, purpose: Purpose = "run"
) -> Iterator[OpenRun]:
    """Holds the run's lease, with a raw log prepared into the run. What is refused before that leaves nothing."""
    given = in_its_run(given)
    asked = compose(given.values)
    if table is not None:  # it stands in for the log that an earlier start named
        given = given.with_values({"data.path": asked.data.path})
    if asked.train.init_from:  # workers start in another folder
        given = given.with_values({"train.init_from": str(Location.parse(asked.train.init_from))})
    given = with_inherited(given.with_values(lasting_further_paths(asked.data)), table)
    folder, data = _locate(given, asked, table, say)
    say(f"Run: {folder.root}")

    with hold_lease(folder.leases, say) as lease:
        earlier, known = _inspect(given, folder)  # again, since another job may have held the folder
        if earlier:
            refuse_other_data(earlier, data)
        else:
            claim(folder)
        if isinstance(data, Dataset) and purpose == "trial":  # its search owns the dataset
            dataset = data
        else:
            dataset = own_dataset(folder, earlier, data, known.data, say)
        if earlier:
            warm_start, trained = None, _trained_so_far(earlier, dataset)
        else:
            dataset = dataset.with_repeats()
            warm_start, known_targets = choose_warm_start(known.train.init_from, dataset, purpose == "trial")
            trained = (trained_events(warm_start) if warm_start else Trained()).followed_by(dataset, known_targets)

        settings = resolve(given, dataset.manifest, earlier, warm_start, trained.known)
        if table is not None:  # with the prepared log in place of a table, config.yaml can start a run without it
            path: str | None = str(folder.data)
        elif earlier and known.data.path == earlier.settings.data.path:
            path = known.data.path
        else:
            path = lasting_path(known.data.path, data)
        settings = replace(
            settings, data=replace(settings.data, path=path), run=replace(settings.run, dir=str(folder.root))
        )
        if earlier:
            identity = replace(earlier.identity, recipe=earlier.identity.recipe or given.recipe.name)
        else:
            identity = _new_identity(given, settings, log_digest(data), dataset, warm_start)
        inherited = identity.codings, identity.adjustment, identity.likeness
        job = Job(settings, dataset, folder, lease, warm_start, purpose, trained.known, *inherited)
        run = OpenRun(settings, job, identity, trained)
        if "data.path" in given.stated and was_prepared_anew(path, dataset):
            change = f"{path} was prepared anew since {folder.root} started on it."
            if run.finished and not identity.refit_due:  # the command can only mean the new data
                raise UserError(f"{change} That run is finished. For the new data, choose another run.dir.")
            say(f"{change} The run goes on with its own copy.")
        yield run


def _new_identity(
    given: Given, settings: Settings, source: str, dataset: Dataset, warm_start: SavedModel | None
) -> RunIdentity:
    return RunIdentity(
        source,
        dataset.manifest.fingerprint,
        fixed_values(settings),
        chosen_keys(given, settings),
        given.recipe.name,
        codings=codings_to_learn(dataset.manifest.codings, warm_start.codings if warm_start else None),
        adjustment=warm_start.adjustment if warm_start else None,
        likeness=warm_start.likeness if warm_start else None,
    )


def _trained_so_far(earlier: EarlierRun, dataset: Dataset) -> Trained:
    """What a run that resumes trains on. One of version 1 kept no record, so its warm start's events are unlisted."""
    for file in (earlier.folder.trained, earlier.folder.model / TRAINED):
        if file.is_file():
            return Trained.open(file)
    manifest, before = dataset.manifest, Trained()
    if earlier.settings.train.init_from is not None:
        before = Trained.unlisted(manifest.fingerprint, manifest.train_until)
    return before.followed_by(dataset, {})


def open_warm_start(settings: Settings) -> SavedModel | None:
    """The model that validation chose in `train.init_from`, which has the same shape as that run's refit."""
    if settings.train.init_from is None:
        return None
    return SavedModel.open(RunFolder(Location.parse(settings.train.init_from)).model)


def require_imports(settings: Settings) -> None:
    """Refuses a user's encoder or loss that cannot be imported here."""
    for key, name in settings.import_paths.items():
        import_object(key, name)


def _locate(given: Given, asked: Settings, table: Any, say: Callable[[str], None]) -> tuple[RunFolder, Data]:
    """The run's folder and its data. A named folder may say where the data is, and else the data names the folder."""
    data, place = None, asked.run.dir
    if place is None:
        if asked.train.init_from is None:  # naming the folder reads the whole log, and a mistake should not wait for it
            refuse_ignored(given, [preview(given)])
        data = find_data(asked.data, table, say)
        place = default_run_folder(data, given)
    folder = RunFolder(Location.lasting("run.dir", place))
    if folder.root.is_file():
        raise UserError(f"run.dir={folder.root} is a file. Choose a folder.")
    if not folder.identity.is_file() and (clashes := set(folder.contents) & set(folder.root.children())):
        raise UserError(f"{folder.root} is not a run, but holds {min(clashes).name}. Choose an empty or new run.dir.")

    earlier, known = _inspect(given, folder)
    require_imports(known)
    if earlier is None:
        refuse_run_in_log(folder, known.data.path)
    elif table is None:
        data = data or resumed_data(earlier, given, known.data, say)
    return folder, data or find_data(known.data, table, say)


def _inspect(given: Given, folder: RunFolder) -> tuple[EarlierRun | None, Settings]:
    """The run that is resumed, if any, and the settings as far as it or the model to start from decides them."""
    if earlier := EarlierRun.read(folder):
        return earlier, preview(given, earlier)
    known = preview(given, None, open_warm_start(compose(given.values)))
    refuse_ignored(given, [known])
    return None, known
