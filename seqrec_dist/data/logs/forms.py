"""Turns the files of a log, whatever their form, into one query."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from seqrec_dist.data.logs import sql, text
from seqrec_dist.data.logs.unpack import is_json, is_parquet
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError


def log_query(db: sql.Database, root: Path, files: list[Path], settings: DataSettings) -> str:
    """A query for the log's rows in file order, under its own column names. `files` are unpacked."""
    forms = {"parquet" if is_parquet(file) else "jsonl" if is_json(file) else "text": file for file in files}
    if len(forms) > 1:
        names = " and ".join(file.name for file in forms.values())
        raise UserError(f"{names} are of different forms. Name the log's files with a glob, such as FOLDER/*.parquet.")
    form = next(iter(forms)) if settings.format == "auto" else settings.format

    # Hive's folders, such as day=2024-01-01, hold columns. They stay text, like ids in a CSV.
    folder_columns = [name.partition("=")[0] for name in files[0].parent.relative_to(root).parts if "=" in name]
    hive = f"hive_partitioning = {bool(folder_columns)}, hive_types_autocast = false"
    if form == "parquet":
        return f"FROM read_parquet({sql.paths(files)}, union_by_name = true, {hive})"
    if form == "jsonl":
        return f"FROM read_json({sql.paths(files)}, records = true, columns = {_json_columns(db, files)}, {hive})"
    headers = {file: text.find_header(text.head_lines(file), settings) for file in files if form in ("text", "csv")}
    if form != "csv" and not any(headers.values()):
        return text.headerless_query(db, files, settings)

    queries, first = [], headers[files[0]]
    for header, run in groupby(files, headers.get):
        alike = list(run)
        if header is None or first is None:
            raise UserError(f"{alike[0].name} has no header that names its columns.")
        if {name.casefold() for name in header.names} != {name.casefold() for name in first.names}:
            raise UserError(
                f"{files[0].name} and {alike[0].name} have different columns, so they may not be one log. "
                "Name the log's file, or its files with a glob."
            )
        queries.append(text.table_query(alike, header, folder_columns))
    return " UNION ALL BY NAME ".join(queries)


def _json_columns(db: sql.Database, files: list[Path]) -> str:
    """The columns of JSON files, for DuckDB.

    Types from every record. DuckDB's own guess reads a sample, and turns some ids into dates or UUIDs.
    """
    objects = f"read_json_objects({sql.paths(files)}, format = 'auto', hive_partitioning = false)"
    (structure,) = sql.one_row(db, f"SELECT json_group_structure(json) FROM {objects}")
    fields = json.loads(structure or "null")
    if not fields or not isinstance(fields, dict):
        raise UserError(f"{files[0].name} does not hold a JSON object on each line.")
    return "{" + ", ".join(f"{sql.text(name)}: {sql.text(_json_type(kind))}" for name, kind in fields.items()) + "}"


def _json_type(kind: Any) -> str:
    if isinstance(kind, list) and kind and isinstance(kind[0], dict) and kind[0]:
        return f"STRUCT({', '.join(f'{sql.name(name)} {_json_type(inner)}' for name, inner in kind[0].items())})[]"
    if isinstance(kind, list):
        return f"{_json_type(kind[0] if kind else None)}[]"
    return str(kind) if kind in ("BIGINT", "UBIGINT", "HUGEINT", "BOOLEAN") else "VARCHAR"
