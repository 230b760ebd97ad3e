"""Works out the layout of a text log, and gives the query that reads it."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from seqrec_dist.data import sql
from seqrec_dist.data.columns import candidates
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_SEPARATORS = (",", "\t", ";", "|", " ")
_HEAD_BYTES = 1 << 18
_TITLE_LINES = 30
_LINE_BYTES = 32 << 20


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: tuple[str, ...]


def head_lines(file: Path) -> list[str]:
    with pa.input_stream(file) as stream:
        head = stream.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in head:
        raise UserError(f"{file.name} is neither Parquet nor UTF-8 text. Save it as one of them.")
    return [line.rstrip("\n") for line in io.StringIO(head, newline=None)]


def find_header(lines: list[str], settings: DataSettings) -> Header | None:
    """The line that names the most of user, item and time; failing that, a first row that looks like names."""
    rows = [
        Header(number, separator, tuple(_fields(line, separator)))
        for number, line in enumerate(lines[:_TITLE_LINES])
        for separator in _SEPARATORS
        if separator in line.strip() and line.strip(separator + " ")
    ]

    def roles(row: Header) -> int:
        return sum(bool(candidates(role, row.names, settings)) for role in ("user", "item", "time"))

    # A title such as "User and item report" has the right words, but not the shape of the rows below it.
    usual = {separator: _usual_width(lines, separator) for separator in _SEPARATORS}
    fitting = [row for row in rows if 1 < usual[row.separator] <= len(row.names)]
    rows = [row for row in fitting if row.separator != " " or len(row.names) == usual[" "]]
    rows.sort(key=lambda row: (-roles(row), row.separator == " ", row.line, -len(row.names)))
    if not rows:
        return None
    row = rows[0]
    wordy = not any(re.search(r"\d", name) for name in row.names)
    numbered = any(re.search(r"\d", line) for line in lines[row.line + 1 : row.line + 2])
    return row if roles(row) or settings.format == "csv" or (wordy and numbered) else None


def _fields(line: str, separator: str) -> list[str]:
    return [field.strip() for field in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))]


def _usual_width(lines: list[str], separator: str) -> int:
    widths = sorted(len(_fields(line, separator)) for line in lines[:200] if line.strip(separator + " "))
    return widths[len(widths) // 2] if widths else 0


def table_query(files: list[Path], header: Header) -> str:
    """Every column as trimmed text, so that `007` stays `007`. An empty field is null."""
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(header.names)))
    fields = ", ".join(
        f"nullif(trim(c{index}), '') AS {sql.name(name or f'column{index + 1}')}"
        for index, name in enumerate(header.names)
    )
    return f"""
        SELECT {fields} FROM read_csv({sql.paths(files)}, auto_detect = false, header = false, columns = {{{columns}}},
            skip = {header.line + 1}, delim = {sql.text(header.separator)}, quote = '"', escape = '"',
            hive_partitioning = false)
    """


def headerless_query(db: sql.Database, files: list[Path], lines: list[str], form: str) -> str:
    """`user item` per line, or `user item item ...` per user, as the columns `user` and `item`."""
    separator = next((mark for mark in "\t,;|" if _usual_width(lines, mark) > 1), None)
    pattern = r"\s+" if separator in (None, "\t") else rf"\s*[{separator}]\s*"
    padding = sql.text(" \t" + (separator or ""))
    rows = f"""(
        SELECT regexp_split_to_array(trim(line, {padding}), {sql.text(pattern)}) AS fields
        FROM read_csv({sql.paths(files)}, auto_detect = false, header = false, columns = {{line: 'VARCHAR'}},
            delim = {sql.text(chr(31))}, quote = '', max_line_size = {_LINE_BYTES}, hive_partitioning = false)
        WHERE fields != ['']
    )"""
    count, users, fewest, most = sql.one_row(
        db, f"SELECT count(*), count(DISTINCT fields[1]), min(len(fields)), max(len(fields)) FROM {rows}"
    )
    log = files[0].name
    if not count:
        raise UserError(f"{log} is empty.")
    if form == "events" and most > 2:
        raise UserError(f"data.format=events needs `user item` on each line, but {log} has a line of {most} fields.")
    if form == "auto" and not (fewest == most == 2 and users < count) and not (fewest < most and users == count):
        raise UserError(
            f"{log} has no header that names a user and an item column, and its form is unclear: {count:,} lines of "
            f"{fewest} to {most} fields, with {users:,} different first fields. Set data.format=events for "
            "`user item` per line, data.format=sequences for `user item item ...` per user, or add a header."
        )
    return f"""
        SELECT nullif(fields[1], '') AS user, nullif(unnest(if(len(fields) > 1, fields[2:], [''])), '') AS item
        FROM {rows}
    """
