"""Tells by their types and content what the columns of an item table hold."""

import re
from collections.abc import Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from seqrec_dist.data.ids import NULL_WORDS, NUMBER
from seqrec_dist.data.logs.columns import leaf, named, plain_name
from seqrec_dist.data.settings import CATEGORY
from seqrec_dist.errors import UserError

Kind = Literal["text", "category", "categories", "vector", "number"]
_SAMPLE_ROWS = 5000
_SHORTEST_VECTOR = 4
# What changes as items sell, and so tells of the future: amounts, dates and flags.
_STATE = rf"\W{{0,3}}({NUMBER}|[\d.,' ]+)\W{{0,3}}|\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}([ t].*)?|true|false|yes|no"
_CODED = re.compile(r"categor|genre|brand|department|group|class|type|tag")
# Columns that list other items, such as `also_bought`, were counted from events.
_OTHER_ITEMS = re.compile(r"also|together|related|similar|bought|viewed|rank")


def choose_kinds(name: str, table: pa.Table, key: str, wanted: Sequence[str] | None) -> dict[str, Kind]:
    """The kind of each column that the model reads: the `wanted` ones, or else all that describe what an item is."""
    sample = table.take(pa.array(range(0, len(table), -(-len(table) // _SAMPLE_ROWS))))
    if wanted is None:
        found = {column: _kind(column, sample[column], False) for column in table.column_names if column != key}
        return {column: kind for column, kind in found.items() if kind}
    kinds: dict[str, Kind] = {}
    for given in wanted:
        if len(columns := named(given.removesuffix(CATEGORY), table.column_names)) != 1:
            raise UserError(f"{name} has no column named {given}. Its columns are: {', '.join(table.column_names)}.")
        if columns[0] == key:
            raise UserError(f"data.item_features names {key}, which holds the ids. An id is never a feature.")
        kinds[columns[0]] = "category" if given.endswith(CATEGORY) else _kind(given, sample[columns[0]], True) or "text"
    return kinds


def title_column(kinds: dict[str, Kind], names: Sequence[str]) -> str | None:
    """The column by which to show an item."""
    titled = (name for name in names if re.fullmatch(r"(item|product|movie)?(title|name)", plain_name(leaf(name))))
    return next(titled, None) or next((name for name, kind in kinds.items() if kind == "text"), None)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def as_text(values: pa.Array) -> pa.Array:
    """Values as trimmed text in lower case and one Unicode form. Missing ones are null."""
    text = pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(values.cast(pa.large_string()), "NFKC")))
    return pc.if_else(pc.is_in(text, pa.array(["", *NULL_WORDS], pa.large_string())), None, text)


def _kind(name: str, column: pa.ChunkedArray, is_named: bool) -> Kind | None:
    """None for a column that is not read unless it `is_named`, or that is empty."""
    values, plain = column.drop_null().combine_chunks(), plain_name(name)
    if not is_named and _OTHER_ITEMS.search(plain):
        return None
    if is_list(values.type):
        while is_list((entries := values.flatten()).type):
            values = entries
        if pa.types.is_floating(entries.type) or pa.types.is_decimal(entries.type):
            return "vector"
        return (
            _of_lists(as_text(entries).drop_null().to_pylist(), is_named)
            if not pa.types.is_nested(entries.type)
            else None
        )
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type) or pa.types.is_large_binary(values.type):
        return None
    if pa.types.is_temporal(values.type) and not is_named:
        return None
    cells = as_text(values).drop_null().to_pylist()

    def mostly(pattern: str) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, cell, re.DOTALL)) for cell in cells) > len(cells)

    if mostly(rf"\[?\s*({NUMBER}[\s,;|]+){{{_SHORTEST_VECTOR - 1},}}{NUMBER}\s*\]?") and mostly(r".*\d\.\d.*"):
        return "vector"
    if mostly(_STATE):
        coded = _CODED.search(plain) and mostly(r"\d+(\.0+)?")
        return "category" if coded else None if not is_named else "number" if mostly(NUMBER) else "category"
    distinct = len(set(cells))
    if mostly(r"\[.*\]") or 10 * sum("|" in cell for cell in cells) > len(cells):
        return "categories"
    # Codes and addresses, which are one word of ASCII each, are ids of another kind.
    if not cells or (mostly(r"[!-~]*[\d/][!-~]*") and distinct > 0.9 * len(cells) and not is_named):
        return None
    return "category" if 2 * distinct <= len(cells) and mostly(r"(\S+\s+){0,3}\S+") else "text"


def _of_lists(entries: list[str], is_named: bool) -> Kind | None:
    if not entries:
        return None
    if 2 * sum(bool(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", entry)) for entry in entries) > len(entries):
        return "vector"  # JSON's fractions are read as text
    if 2 * sum(entry.startswith("http") for entry in entries) > len(entries) and not is_named:
        return None
    return "text" if sum(len(entry.split()) for entry in entries) > 5 * len(entries) else "categories"
