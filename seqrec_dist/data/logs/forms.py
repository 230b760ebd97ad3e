"""Turns the files of a log, whatever their form, into one query."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.data.logs import sql, text, times
from seqrec_dist.data.logs.columns import plain_name
from seqrec_dist.data.logs.nested import json_columns, with_fields_as_columns
from seqrec_dist.data.logs.unpack import SPLIT_WORDS, is_json, is_parquet
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

T = TypeVar("T")
_NAME_THE_FILES = "Name the log's file, or its files with a glob."


@dataclass(frozen=True)
class Rows:
    """A query for a log's rows in file order. `unusable` says for some of its columns why they cannot be relied on."""

    query: str
    unusable: dict[str, str] = field(default_factory=dict)

    def require(self, columns: Iterable[str]) -> None:
        for column in columns:
            if column in self.unusable:
                raise UserError(self.unusable[column])


def in_any_quoting(
    db: sql.Database, log: str, root: Path, files: list[Path], settings: DataSettings, read: Callable[[Rows], T]
) -> T:
    """Has the rows of unpacked `files` `read`, in the first way of quoting under which every line of text fits."""
    errors = []
    for quoting in text.QUOTINGS:
        try:
            with sql.reading(log):
                return read(_rows(db, root, files, settings, quoting))
        except sql.MalformedText as error:
            errors.append(error)
    raise errors[0]


def _rows(db: sql.Database, root: Path, files: list[Path], settings: DataSettings, quoting: str) -> Rows:
    forms = {"parquet" if is_parquet(file) else "jsonl" if is_json(file) else "text": file for file in files}
    if len(forms) > 1:
        raise UserError(
            f"{' and '.join(file.name for file in forms.values())} are of different forms. {_NAME_THE_FILES}"
        )
    form = next(iter(forms)) if settings.format == "auto" else settings.format
    if form == "parquet" and form not in forms:
        raise UserError(f"{files[0].name} is not Parquet. Leave data.format out.")

    # Hive's folders, such as day=2024-01-01, hold columns. They stay text, like ids in a CSV.
    folder_columns = [name.partition("=")[0] for name in files[0].parent.relative_to(root).parts if "=" in name]
    hive = f"hive_partitioning = {bool(folder_columns)}, hive_types_autocast = false"
    if form == "parquet":
        return Rows(with_fields_as_columns(db, _parquet_query(files, hive)))
    if form == "jsonl":
        columns, unusable = json_columns(db, files)
        query = f"FROM read_json({sql.paths(files)}, records = true, columns = {columns}, {hive})"
        return Rows(with_fields_as_columns(db, query), unusable)
    if form == "text" and any(line.startswith('{"') for line in text.head_lines(files[0])[: text.TITLE_LINES]):
        raise UserError(f"{files[0].name} has other lines before its JSON. Remove them. {text.first_lines(files[0])}")
    headers = {file: text.find_header(text.head_lines(file), settings) for file in files if form in ("text", "csv")}
    if form != "csv" and not any(headers.values()):
        return Rows(text.headerless_query(db, files, settings, quoting))
    if bare := [file for file, header in headers.items() if header is None]:
        raise UserError(f"{bare[0].name} has no header that names its columns. {text.first_lines(bare[0])}")
    return _tables({file: header for file, header in headers.items() if header}, folder_columns, quoting)


def _parquet_query(files: list[Path], hive: str) -> str:
    """Where one file has Unix times and another has dates in a column, the numbers become dates."""
    schemas = {file: pq.read_schema(file) for file in files}
    dated = {column.name for schema in schemas.values() for column in schema if pa.types.is_temporal(column.type)}

    def numbered(file: Path) -> list[str]:
        numbers = (c for c in schemas[file] if pa.types.is_integer(c.type) or pa.types.is_floating(c.type))
        return [sql.name(column.name) for column in numbers if column.name in dated]

    queries = []
    for columns, alike in groupby(files, numbered):
        changed = ", ".join(f"{times.as_timestamp(column)} AS {column}" for column in columns)
        rows = f"read_parquet({sql.paths(alike)}, union_by_name = true, {hive})"
        queries.append(f"SELECT * {f'REPLACE ({changed})' if changed else ''} FROM {rows}")
    return " UNION ALL BY NAME ".join(queries)


def _tables(headers: dict[Path, text.Header], folder_columns: list[str], quoting: str) -> Rows:
    """Files with headers are one log if one has all the others' columns, or if their names differ only by number."""
    first = next(iter(headers))
    spellings = {plain_name(name): name for header in reversed(headers.values()) for name in header.names}
    columns = {file: {plain_name(name) for name in header.names if name} for file, header in headers.items()}
    everything = {name for names in columns.values() for name in names}
    stems = {re.sub(rf"\d+|{SPLIT_WORDS}", "", file.name.lower()) for file in headers}
    if everything not in columns.values() and len(stems) > 1:
        other = next(file for file in headers if not columns[file] <= columns[first])
        raise UserError(
            f"{first.name} and {other.name} have different columns, so they may not be one log. {_NAME_THE_FILES}"
        )
    queries = []
    for header, alike in groupby(headers, headers.__getitem__):
        names = header.names if header == headers[first] else [spellings[plain_name(name)] for name in header.names]
        queries.append(text.table_query(list(alike), header, names, folder_columns, quoting))
    unusable = {
        spellings[name]: f"{file.name} lacks the column {spellings[name]}, so it may be no log. {_NAME_THE_FILES}"
        for file in headers
        for name in everything - columns[file]
    }
    return Rows(" UNION ALL BY NAME ".join(queries), unusable)
