"""A run owns its dataset: it keeps a copy, resumes on that, and takes no other in its place."""

from collections.abc import Callable
from contextlib import suppress

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.config.given import Given
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset, is_prepared
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError
from seqrec_dist.runs.data import Data, find_data, log_digest, training_dataset
from seqrec_dist.runs.identity import EarlierRun, stored_dataset


def resumed_data(earlier: EarlierRun, given: Given, settings: DataSettings, say: Callable[[str], None]) -> Data | None:
    """The run's own dataset, unless the command names a raw log or another place, which is then checked against it."""
    own = stored_dataset(earlier.folder, earlier.identity.dataset)
    if "data.path" not in given.stated:
        return own
    before = earlier.settings.data.path
    if not (settings.path and before and Location.parse(settings.path) == Location.parse(before)):
        return None
    with suppress(UserError):  # the log is gone
        return own if is_prepared(before) else find_data(settings, None, say)
    return own


def refuse_other_data(earlier: EarlierRun, data: Data) -> None:
    if earlier.identity.source != log_digest(data):
        raise UserError(
            f"The log at data.path{' or its catalog' * bool(earlier.settings.data.items)} has other content than the "
            f"one that {earlier.folder.root} was trained on. "
            "Choose another run.dir, or leave data.path out to resume the run on its own data."
        )
    if isinstance(data, Dataset) and earlier.identity.dataset != data.manifest.fingerprint:
        raise UserError(f"The dataset in {data.folder} is not the one that {earlier.folder.root} was trained on.")


def own_dataset(
    folder: RunFolder, earlier: EarlierRun | None, data: Data, settings: DataSettings, say: Callable[[str], None]
) -> Dataset:
    """The dataset in the run's folder, which is prepared or copied from `data` if it is not there."""
    if earlier and not isinstance(data, Dataset):  # an earlier release may have prepared the log in another way
        data = stored_dataset(folder, earlier.identity.dataset) or data
    dataset = training_dataset(data, settings, folder.data, say)
    if earlier:
        refuse_other_data(earlier, dataset)
    return dataset


def was_prepared_anew(path: str | None, own: Dataset) -> bool:
    shared = Dataset.open(Location.parse(str(path))) if is_prepared(path) else own
    return shared.manifest.fingerprint != own.manifest.fingerprint
