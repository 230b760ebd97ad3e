"""Histories from Python as flat arrays, with their events' times, types and features."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from seqrec_dist.core.event_columns import FEATURE, TIMES, TYPES, Coding, Codings, type_name
from seqrec_dist.core.ragged import Ragged
from seqrec_dist.errors import UserError

# A list for each history, with a value for each of its events.
PerEvent = Iterable[Sequence[Any]]


def with_columns(
    items: Ragged,
    read: Codings,
    times: PerEvent | None,
    types: PerEvent | None,
    features: Mapping[str, PerEvent] | None,
) -> tuple[Ragged, Codings]:
    """The histories with those columns that were given, and their codings. `read` are the model's."""
    columns, codings = {}, {}
    if times is not None:
        seconds = np.array(_flat("times", times, items) or [0])[: len(items.values)]
        if seconds.dtype.kind not in "iuf" or not np.isfinite(seconds).all():
            raise UserError("times must hold a list for each history, with the Unix seconds of each of its events.")
        columns[TIMES] = seconds.astype(np.int64)
    if types is not None:
        names = list(map(type_name, _flat("types", types, items)))
        codings[TYPES] = Coding(list(dict.fromkeys(names)))
        columns[TYPES] = codings[TYPES].encode(names)
    for name, values in (features or {}).items():
        if (key := FEATURE + name) not in read:
            known = ", ".join(key.removeprefix(FEATURE) for key in read if key != TYPES)
            raise UserError(f"The model reads no feature named {name}. Its features are: {known or 'none'}.")
        codings[key], columns[key] = read[key], read[key].encode(_flat(f"The feature {name}", values, items))
    return replace(items, columns=columns), codings


def _flat(what: str, given: PerEvent, items: Ragged) -> list[Any]:
    lists: list[Any] = [some.tolist() if hasattr(some, "tolist") else some for some in given]
    if [len(some) if isinstance(some, list | tuple | range) else -1 for some in lists] != items.lengths.tolist():
        raise UserError(f"{what} must hold a list for each history, with a value for each of its events.")
    return [value for some in lists for value in some]
