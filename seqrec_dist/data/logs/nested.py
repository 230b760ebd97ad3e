"""Records within records: the types of JSON files, and each nested field as a column that is named by its path."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqrec_dist.data.logs import sql
from seqrec_dist.errors import UserError

MOST_NESTED = 32
# An object with more keys than this is a mapping, such as one from ids to counts, and has no columns of its own.
_MOST_FIELDS = 200


def json_columns(db: sql.Database, files: list[Path]) -> tuple[str, dict[str, str]]:
    """The columns of JSON files, for DuckDB, and for some of them why they cannot be used.

    Types come from every record. DuckDB's own guess reads a sample, and turns some ids into dates or UUIDs.
    """
    objects = f"read_json_objects({sql.paths(files)}, format = 'auto', hive_partitioning = false)"
    (structure,) = sql.one_row(db, f"SELECT json_group_structure(json) FROM {objects}")
    unusable: dict[str, str] = {}
    try:
        fields = json.loads(structure or "null")
        if not fields or not isinstance(fields, dict):
            raise UserError(f"{files[0].name} does not hold a JSON object on each line.")
        types = _field_types(fields, "", 1, unusable)
    except RecursionError as error:
        raise UserError(f"{files[0].name} is nested more than {MOST_NESTED} deep, which is the limit.") from error
    return "{" + ", ".join(f"{sql.text(name)}: {sql.text(kind)}" for name, kind in types.items()) + "}", unusable


def _field_types(fields: dict[str, Any], path: str, depth: int, unusable: dict[str, str]) -> dict[str, str]:
    """DuckDB cannot hold two names that differ only in case, so the first spelling stands."""
    spellings: dict[str, str] = {}
    for name in filter(None, fields):
        if (first := spellings.setdefault(name.lower(), name)) != name:
            unusable[path + first] = f"Some records have {path}{first} and others {path}{name}. Spell them alike."
    return {name: _json_type(fields[name], f"{path}{name}.", depth, unusable) for name in spellings.values()}


def _json_type(kind: Any, path: str, depth: int, unusable: dict[str, str]) -> str:
    if depth > MOST_NESTED:
        raise RecursionError
    if isinstance(kind, list):
        return f"{_json_type(kind[0] if kind else None, path, depth + 1, unusable)}[]"
    if isinstance(kind, dict):
        types = _field_types(kind, path, depth + 1, unusable) if len(kind) <= _MOST_FIELDS else {}
        return f"STRUCT({', '.join(f'{sql.name(name)} {inner}' for name, inner in types.items())})" if types else "JSON"
    return str(kind) if kind in ("BIGINT", "UBIGINT", "HUGEINT", "BOOLEAN") else "VARCHAR"


def with_fields_as_columns(db: sql.Database, query: str) -> str:
    """The query with a column for each field of its records in their place. A list of records gives lists."""
    relation = db.sql(query)
    columns: dict[str, str] = {}
    for name, kind in zip(relation.columns, relation.types, strict=True):
        for path, value in _fields(name, sql.name(name), kind):
            columns.setdefault(path.lower(), f"{value} AS {sql.name(path)}")
    return f"SELECT {', '.join(columns.values())} FROM ({query})"


def _fields(path: str, value: str, kind: Any) -> Iterator[tuple[str, str]]:
    """The path and SQL of each value within `value` that is no record."""
    if kind.id == "struct":
        for name, inner in kind.children:
            yield from _fields(f"{path}.{name}", f"struct_extract({value}, {sql.text(name)})", inner)
    elif kind.id == "list" and kind.children[0][1].id == "struct":
        for inner_path, inner in _fields(path, "record", kind.children[0][1]):
            yield inner_path, f"list_transform({value}, lambda record: {inner})"
    else:
        yield path, value
