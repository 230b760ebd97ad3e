"""Opens a run's folder: finds it, checks that the data and settings are the run's own, and resolves the rest."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.artifacts.lease import hold_lease
from seqrec_dist.artifacts.saved_model import INDEX, SavedModel
from seqrec_dist.config.schema import Given, Settings, compose, entries, to_yaml
from seqrec_dist.core import dates
from seqrec_dist.core.storage import Location, read_versioned
from seqrec_dist.data.build.builder import prepare_log, reading_settings
from seqrec_dist.data.dataset import Dataset, is_prepared
from seqrec_dist.data.logs.benchmarks import BENCHMARKS
from seqrec_dist.data.logs.source import Source, find_source
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError
from seqrec_dist.launch.partitions import run_tasks
from seqrec_dist.runs import defaults
from seqrec_dist.training.job import Job

FORMAT_VERSION = 1
# From this share of repeats on, users are taken to come back to items.
_REPEATS = 0.01
# Ranking this many user-item pairs costs about as much as training on one target.
_PAIRS_PER_TARGET = 5000
# So many pairs take a few seconds, which is never worth a sample.
_CHEAP_PAIRS = 5 * 10**9
_FEWEST_USERS = 1000


@dataclass(frozen=True)
class OpenRun:
    """`identity` is the content of `run.json`: what the run must keep when it is resumed."""

    settings: Settings
    job: Job
    identity: dict[str, Any]

    @property
    def _goal(self) -> list[Any]:
        settings = self.job.settings
        return [settings.train.epochs, settings.train.max_steps, settings.train.patience, settings.eval.cutoffs]

    @property
    def finished(self) -> bool:
        folder = self.job.folder
        whole = folder.metrics.is_file() and (folder.model / INDEX).is_file()
        return self.identity.get("finished") == self._goal and whole

    def start(self) -> None:
        self.job.folder.identity.write_json(self.identity | {"finished": None, "refit": None})
        self.job.folder.config.write(to_yaml(self.settings))

    def finish(self, refit: str | None = None) -> None:
        """`refit` is the folder, within this run, of the run whose model is served in place of this one's."""
        self.job.folder.identity.write_json(self.identity | {"finished": self._goal, "refit": refit})


@contextmanager
def open_run(given: Given, say: Callable[[str], None], table: Any = None) -> Iterator[OpenRun]:
    """Holds the run's lease, prepares a raw log into it, and fills in the settings that were left open."""
    settings = compose(given)
    data = find_data(settings, table, say)
    if settings.train.refit and (isinstance(data, Dataset) or settings.data.split == "none"):
        raise UserError("train.refit needs the raw log as data.path, and a data.split that holds events out.")
    _adopt(settings, {}, given)
    named = sorted(defaults.KEYS & {key for key, _ in given})
    folder = RunFolder(Location.lasting("run.dir", settings.run.dir or default_folder(data, _fixed(settings), named)))
    settings.run.dir = str(folder.root)
    _refuse_foreign(folder)
    say(f"Run: {folder.root}")

    with hold_lease(folder.leases, say) as lease:
        earlier = _earlier_identity(folder)
        if earlier:
            _adopt(settings, earlier["chosen"], given)
            _refuse_change(folder, earlier, _fixed(settings), _digest(data))
        else:
            folder.identity.write_json({"format_version": FORMAT_VERSION})
        dataset = dataset_in(folder, data, settings, say)
        if earlier and earlier["dataset"] != dataset.manifest.fingerprint:
            raise UserError(f"The dataset in {dataset.folder} is not the one that {folder.root} was trained on.")
        identity = earlier or _new_identity(settings, given, dataset, _digest(data))
        if table is not None:  # so that config.yaml can resume the run without it
            settings.data.path = str(folder.data)
        resolved = {key.removeprefix("eval."): value for key, value in identity["resolved"].items()}
        settings.eval = replace(settings.eval, **resolved)
        yield OpenRun(settings, Job(settings, dataset, folder, lease), identity)


def default_folder(data: Dataset | Source, *settings: Any) -> str:
    name = re.sub(r"[^\w-]+", "-", (data.folder if isinstance(data, Dataset) else data).name.split(".")[0])
    return f"~/seqrec_runs/{name}-{hashlib.sha256(json.dumps([_digest(data), *settings]).encode()).hexdigest()[:10]}"


def dataset_in(folder: RunFolder, data: Dataset | Source, settings: Settings, say: Callable[[str], None]) -> Dataset:
    dataset = data if isinstance(data, Dataset) else prepare_log(data, settings.data, folder.data, run_tasks, say)
    if not dataset.users("train"):
        raise UserError(
            f"No user has two training events, so there is no next item to learn. The log has "
            f"{dataset.manifest.events:,} events of {dataset.manifest.users:,} users. Check data.user."
        )
    return dataset


def _digest(data: Dataset | Source) -> str:
    return data.manifest.source if isinstance(data, Dataset) else data.digest


def _fixed(settings: Settings) -> dict[str, Any]:
    return {entry.key: entry.value for entry in entries(settings) if not entry.option.free}


def _adopt(settings: Settings, chosen: dict[str, Any], given: Given) -> None:
    """Takes the `chosen` values in place of the defaults. What the user gave still wins."""
    final = compose([*chosen.items(), *given])
    settings.model, settings.loss, settings.train = final.model, final.loss, final.train
    if settings.train.init_from:
        settings.train.init_from = str(Location.parse(settings.train.init_from))


def _new_identity(settings: Settings, given: Given, dataset: Dataset, source: str) -> dict[str, Any]:
    chosen, trained_until = defaults.suit_log(settings, dataset, dict(given)), None
    if settings.train.init_from:
        # The model is the one that validation chose, since a refitted one has trained on every held-out event.
        saved = SavedModel.open(RunFolder(Location.parse(settings.train.init_from)).model)
        chosen |= {f"model.{key}": value for key, value in asdict(saved.model).items()}
        if saved.origin.train_until is not None:
            chosen["train.old_until"] = dates.iso_date(saved.origin.train_until // 1000)
    _adopt(settings, chosen, given)
    if settings.train.init_from:
        trained_until = _check_warm_start(settings, saved, dataset)
    return {
        "format_version": FORMAT_VERSION,
        "source": source,
        "dataset": dataset.manifest.fingerprint,
        "settings": _fixed(settings),
        "chosen": chosen,
        "resolved": _resolve(settings, dataset, trained_until),
    }


def find_data(settings: Settings, table: Any, say: Callable[[str], None]) -> Dataset | Source:
    path = settings.data.path
    if path is None or table is not None or not is_prepared(path):
        source = find_source(path, table, say)
        if path is not None and (path not in BENCHMARKS or source.ties == "auto"):
            settings.data.path = str(Location.parse(path))
        return source
    dataset = Dataset.open(Location.parse(path))
    if missing := dataset.missing_files():
        raise UserError(f"The prepared dataset lacks {missing[0]}. Prepare it again.")
    defaults = reading_settings(DataSettings())
    for key, value in reading_settings(settings.data).items():
        if value not in (defaults[key], stored := dataset.manifest.settings.get(key, defaults[key])):
            raise UserError(f"{path} was prepared with data.{key}={stored}. For {value}, prepare the raw log again.")
    settings.data = DataSettings(str(dataset.folder), **dataset.manifest.settings)
    return dataset


def _refuse_foreign(folder: RunFolder) -> None:
    if folder.root.is_file():
        raise UserError(f"run.dir={folder.root} is a file. Choose a folder.")
    if not folder.identity.is_file() and (clashes := set(folder.contents) & set(folder.root.children())):
        raise UserError(f"{folder.root} is not a run, but holds {min(clashes).name}. Choose an empty or new run.dir.")


def _earlier_identity(folder: RunFolder) -> dict[str, Any]:
    """Empty unless an earlier job left something worth keeping: one that failed at once binds nobody."""
    if not folder.identity.is_file():
        return {}
    identity = read_versioned(folder.identity, FORMAT_VERSION)
    saved = folder.model.children() or any(child.name.startswith("step-") for child in folder.checkpoints.children())
    return identity if saved and "settings" in identity else {}


def _refuse_change(folder: RunFolder, earlier: dict[str, Any], fixed: dict[str, Any], source: str) -> None:
    changes = [] if earlier["source"] == source else ["the log at data.path has other content"]
    for key, value in fixed.items():
        before = earlier["settings"].get(key, value)
        # A setting that was left open may be left open again, or be given as the run resolved it.
        if value not in ((None, earlier["resolved"][key]) if key in earlier["resolved"] else (before,)):
            changes.append(f"{key} was {earlier['resolved'].get(key, before)} and is now {value}")
    if changes:
        raise UserError(
            f"{folder.root} holds a run that differs from this one: {'; '.join(changes)}. Choose another run.dir, "
            f"or resume with the run's own settings by giving {folder.config} as the recipe."
        )


def _check_warm_start(settings: Settings, saved: SavedModel, dataset: Dataset) -> str | None:
    """Returns the earlier model's last training time, if it may have trained on validation targets up to then."""
    ours, theirs = asdict(settings.model), asdict(saved.model)
    differing = [f"model.{key}={value}" for key, value in theirs.items() if key != "dropout" and ours[key] != value]
    if differing:
        raise UserError(f"The model of train.init_from has {' '.join(differing)}. Leave such settings out.")
    saved.refuse_known_targets(dataset)
    origin = saved.origin
    if origin.train_until is None or origin.split in ("leave_one_out", settings.data.split):
        return None
    return dates.iso_date(origin.train_until // 1000)


def evaluated_users(settings: Settings, dataset: Dataset) -> int | None:
    """The default of `eval.max_users`: a validation may cost about as much as the training before it."""
    manifest, trained, train, max_len = dataset.manifest, dataset.users("train"), settings.train, settings.model.max_len
    targets = manifest.train_events - manifest.users
    targets = min(targets, targets if train.windows else trained * max_len)
    if train.max_steps:
        targets = min(targets, train.max_steps * train.batch_size * min(-(-targets // trained), max_len))
    affordable = max(max(targets * _PAIRS_PER_TARGET, _CHEAP_PAIRS) // manifest.items, _FEWEST_USERS)
    return affordable if affordable < max(dataset.users("valid"), dataset.users("test")) else None


def _resolve(settings: Settings, dataset: Dataset, trained_until: str | None) -> dict[str, Any]:
    """The evaluation settings whose defaults depend on the data."""
    exclude_seen = settings.eval.exclude_seen
    return {
        "eval.valid_after": settings.eval.valid_after or trained_until,
        "eval.max_users": settings.eval.max_users or evaluated_users(settings, dataset),
        "eval.exclude_seen": dataset.manifest.repeat_share < _REPEATS if exclude_seen is None else exclude_seen,
    }
