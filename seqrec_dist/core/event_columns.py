"""What an event has besides its item: the names of its columns, and how types and features become numbers."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.id_text import id_text
from seqrec_dist.core.ragged import Ragged

TIMES, TYPES = "times", "types"
# The weight of an event as a target. It is 0 for one that is only an input.
WEIGHTS = "weights"
# A feature's column is named by this and its name in the log.
FEATURE = "feature:"
MOST_CODES = 2**15 - 1


@dataclass(frozen=True)
class Coding:
    """How the values of a type or a feature are held.

    A category is its place in `values`, counted from 1, or 0 if it is missing or none of them.
    A number is itself, or NaN. Its `quantiles` are where a model's encoding of it bends.
    """

    values: list[str] | None = None
    quantiles: list[float] | None = None

    def missing(self, count: int) -> NDArray[Any]:
        return np.full(count, np.nan, np.float32) if self.values is None else np.zeros(count, np.int16)

    def encode(self, given: list[Any]) -> NDArray[Any]:
        """The form in which these values are held. They match by their text, as ids do."""
        if self.values is None:
            return np.array([_number(value) for value in given], np.float32)
        codes = {value: code for code, value in enumerate(self.values, 1)}
        return np.array([codes.get(id_text(value).strip(), 0) for value in given], np.int16)

    def recode(self, held: NDArray[Any], source: "Coding") -> NDArray[Any]:
        """Values that are `held` as `source` says, in this coding."""
        if source is self or source == self or (source.values is None and self.values is None):
            return held
        if source.values is None:
            numbers, places = np.unique(held, return_inverse=True)
            return self.encode(list(numbers))[places]
        return np.append(self.missing(1), self.encode(source.values))[held]


# By the column's name: TYPES, and those that start with FEATURE.
Codings = Mapping[str, Coding]


def read_codings(content: Mapping[str, Any]) -> dict[str, Coding]:
    """The codings in a JSON file."""
    return {name: Coding(**coding) for name, coding in content.items()}


def codings_to_learn(found: Codings, inherited: Codings | None = None) -> dict[str, Coding]:
    """What a model reads that trains on a dataset with the codings `found`. A lone event type tells it nothing.

    One that starts from another reads that one's `inherited` columns first, and takes their new categories last.
    """
    codings = dict(inherited or {})
    for name, coding in found.items():
        if name not in codings:
            codings |= {name: coding} if name != TYPES or len(coding.values or []) > 1 else {}
        elif (known := codings[name].values) is not None:
            codings[name] = Coding(list(dict.fromkeys([*known, *(coding.values or [])]))[:MOST_CODES])
    return codings


def as_read(events: Ragged, held: Codings, wanted: Codings, times: bool) -> Ragged:
    """The events with just the `wanted` columns, in those codings, and with any `times` if they are asked for."""
    columns = {TIMES: events.columns[TIMES]} if times and TIMES in events.columns else {}
    for name, coding in wanted.items():
        given = events.columns.get(name)
        columns[name] = coding.missing(len(events.values)) if given is None else coding.recode(given, held[name])
    return replace(events, columns=columns)


def types_of(codings: Codings) -> list[str]:
    """The event types, of which the first has the code 1."""
    return (codings[TYPES].values if TYPES in codings else None) or []


def type_name(value: Any) -> str:
    """An event type as it is compared: by its text, in lower case."""
    return id_text(value).strip().lower()


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError):
        return number if abs(number := float(value)) <= np.finfo(np.float32).max else np.nan
    return np.nan
