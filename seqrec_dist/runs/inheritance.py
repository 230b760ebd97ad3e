"""What a warm start takes from the earlier run's settings: its loss and its choice of columns."""

from dataclasses import replace
from typing import Any

from seqrec_dist.artifacts.folder import RunFolder
from seqrec_dist.config.given import Given
from seqrec_dist.config.schema import compose, entry_of
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import is_prepared
from seqrec_dist.data.settings import Tables
from seqrec_dist.runs.identity import stored_values

_OF_TYPES = {"data.event", "data.targets", "data.type_weights"}
_COLUMNS = {"data.user", "data.item", "data.time", "data.time_format", "data.keep_null_words"}
_COLUMNS |= {"data.weight", "data.event_features", *_OF_TYPES}


def with_inherited(given: Given, table: Any) -> Given:
    """A given loss, or column of types, replaces the earlier one with all of its settings."""
    asked = compose(given.values)
    if asked.train.init_from is None or not (run := RunFolder(Location.parse(asked.train.init_from))).config.is_file():
        return given
    theirs = stored_values(run)

    def differs(key: str) -> bool:
        return given.values.get(key, theirs.get(key)) != theirs.get(key)

    keys = set() if differs("loss.name") else {key for key in theirs if key.startswith("loss.")}
    if differs("loss.negatives") or differs("loss.sampling"):  # the earlier run chose these for each other
        keys -= {"loss.negatives", "loss.sampling", "loss.hard_negatives"}
    if not is_prepared(asked.data.path):
        keys |= _COLUMNS - (_OF_TYPES if differs("data.event") else set())
        keys |= (
            {"data.item_key", "data.item_features"} if asked.data.items or Tables.of(table).items is not None else set()
        )
    return replace(given, inherited={key: value for key, value in theirs.items() if entry_of(key).key in keys})
