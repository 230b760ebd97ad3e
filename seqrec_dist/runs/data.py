"""The data that a verb was pointed to: a prepared dataset, or a raw log that is yet to be prepared."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from seqrec_dist.core.storage import Location
from seqrec_dist.data.build.builder import copy_dataset, prepare_log, prepare_unsplit
from seqrec_dist.data.dataset import Dataset, is_prepared
from seqrec_dist.data.logs.benchmarks import BENCHMARKS
from seqrec_dist.data.logs.source import Source, find_further, find_source, find_sources
from seqrec_dist.data.settings import DataSettings, Tables, reading_settings
from seqrec_dist.errors import UserError
from seqrec_dist.launch.partitions import run_tasks

Data = Dataset | Source


def find_data(settings: DataSettings, table: Any, say: Callable[[str], None]) -> Data:
    """Refuses a prepared dataset that was read in another way than `settings` ask for."""
    if isinstance(table, Tables) and table.log is None and is_prepared(settings.path):
        raise UserError(f"{settings.path} is prepared already. With further tables, give a raw log as data.path.")
    if settings.path is None or table is not None or not is_prepared(settings.path):
        return find_sources(settings, table, say)
    dataset = Dataset.open(Location.parse(settings.path))
    if missing := dataset.missing_files():
        raise UserError(f"The prepared dataset lacks {missing[0]}. Prepare it again.")
    if (settings.valid_path or settings.test_path) and dataset.manifest.settings["split"] != "files":
        raise UserError(f"{settings.path} is prepared already. For your own split, give a raw log as data.path.")
    items, facts = find_further("items", settings.items, None, say), dataset.manifest.item_facts
    if items and not (facts and facts.digest == items.digest):
        raise UserError(f"{settings.path} is prepared already. For this data.items, give a raw log as data.path.")
    defaults = reading_settings(DataSettings())
    for name, value in reading_settings(settings).items():
        if value not in (defaults[name], stored := dataset.manifest.settings[name]):
            raise UserError(
                f"{settings.path} was prepared with data.{name}={stored}. For {value}, prepare the raw log again."
            )
    return dataset


def lasting_path(path: str | None, data: Data) -> str | None:
    """`data.path` in a form that leads to the same data from any folder. A benchmark keeps its name."""
    names_benchmark = path in BENCHMARKS and not isinstance(data, Dataset) and data.ties != "auto"
    return path if path is None or names_benchmark else str(Location.parse(path))


def lasting_further_paths(settings: DataSettings) -> dict[str, str]:
    """`data.valid_path`, `data.test_path` and `data.items` where they are set, in a form that holds in any folder."""
    paths = {"data.valid_path": settings.valid_path, "data.test_path": settings.test_path, "data.items": settings.items}
    return {key: str(Location.parse(path)) for key, path in paths.items() if path}


def log_digest(data: Data) -> str:
    return data.manifest.source if isinstance(data, Dataset) else data.digest


def training_dataset(data: Data, settings: DataSettings, out: Location, say: Callable[[str], None]) -> Dataset:
    """The dataset, prepared or copied into `out`. One with nothing to learn is refused."""
    dataset = copy_dataset(data, out) if isinstance(data, Dataset) else prepare_log(data, settings, out, run_tasks, say)
    if not dataset.manifest.users_in("train") and settings.targets:
        raise UserError(f"No event of data.targets={settings.targets} is left to train on after a user's first event.")
    if not dataset.manifest.users_in("train"):
        raise UserError(
            f"No user has two training events, so there is no next item to learn. The log has "
            f"{dataset.manifest.events:,} events of {dataset.manifest.users:,} users. Check data.user."
        )
    return dataset


def unsplit_dataset(
    dataset: Dataset, min_events: int, path: str | None, out: Location, say: Callable[[str], None]
) -> Dataset:
    """All events of the dataset's log that `min_events` leaves, prepared into `out` with none held out.

    A dataset of format version 1 lacks the events that it dropped. Those come from `path`, if its raw log is there.
    """
    manifest = dataset.manifest
    if not manifest.events_file and manifest.drops_events(min_events):
        if log := _unchanged_log(path, manifest.source, say):
            settings = DataSettings(**manifest.settings).unsplit(min_events)
            return prepare_log(log, settings, out, run_tasks, say)
        say(f"{dataset.folder} lacks what its cut or k-core dropped. For that, give the raw log as data.path.")
    return prepare_unsplit(dataset, min_events, out, run_tasks, say)


def _unchanged_log(path: str | None, digest: str, say: Callable[[str], None]) -> Source | None:
    with suppress(UserError):
        if not is_prepared(path) and (log := find_source(path, None, say)).digest == digest:
            return log
    return None
