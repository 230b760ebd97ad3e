"""Works out the layout of a text log, and gives the query that reads it."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.columns import candidates
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_SEPARATORS = (",", "\t", ";", "|", " ")
_HEAD_BYTES = 1 << 18
_TITLE_LINES = 30
_LINE_BYTES = 32 << 20
# A line of MovieLens' ratings.dat or u.data. With commas it could be Amazon's ratings, which may start with the item.
_RATING = re.compile(r"\d+(::|\t)\d+\1[0-5](\.\d)?\1\d{9,10}")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: tuple[str, ...]


def head_lines(file: Path) -> list[str]:
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in head:
        raise UserError(f"{file.name} is neither Parquet nor UTF-8 text. Save it as Parquet or as UTF-8 CSV.")
    return head.split("\n")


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
    if not rows or ((settings.user or "").isdigit() and (settings.item or "").isdigit() and settings.format != "csv"):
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


def table_query(files: list[Path], header: Header, folder_columns: list[str]) -> str:
    """A query for files with a header.

    Every column as trimmed text, so that `007` stays `007`. An empty field is null.
    """
    columns = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(header.names)))
    fields = [
        f"nullif(trim(c{index}), '') AS {sql.name(name or f'column{index + 1}')}"
        for index, name in enumerate(header.names)
    ]
    # Files that were joined with `cat` repeat their header.
    not_header = " OR ".join(
        f"trim(c{i}) IS DISTINCT FROM {sql.text(name)}" for i, name in enumerate(header.names) if name
    )
    return f"""
        SELECT {", ".join([*fields, *map(sql.name, folder_columns)])}
        FROM read_csv({sql.paths(files)}, auto_detect = false, header = false, columns = {{{columns}}},
            skip = {header.line + 1}, delim = {sql.text(header.separator)}, quote = '"', escape = '"',
            hive_partitioning = {bool(folder_columns)}, hive_types_autocast = false)
        WHERE {not_header or "true"}
    """


def headerless_query(db: sql.Database, files: list[Path], settings: DataSettings) -> str:
    """A query for files without a header.

    Numbered columns if the settings name them so, else one of the research forms under the usual names.
    """
    log, lines, form = files[0].name, head_lines(files[0]), settings.format
    separator = next(
        (
            mark
            for mark in ("::", "\t", ",", ";", "|")
            if _usual_width(lines, mark[0]) > 1 and any(mark in line for line in lines)
        ),
        " ",
    )
    blank = sql.text(" \t" + separator)
    # Only between spaces is there no such thing as an empty field.
    split = (
        "regexp_split_to_array(trim(line), '\\s+')"
        if separator == " "
        else f"string_split(line, {sql.text(separator)})"
    )
    rows = f"""(
        SELECT [nullif(trim(field, ' "'), '') FOR field IN {split}] AS fields
        FROM (
            SELECT rtrim(line, {blank}) AS line
            FROM read_csv({sql.paths(files)}, auto_detect = false, header = false, columns = {{line: 'VARCHAR'}},
                delim = {sql.text(chr(31))}, quote = '', max_line_size = {_LINE_BYTES}, hive_partitioning = false)
        ) WHERE line != ''
    )"""
    count, users, fewest, most = sql.one_row(
        db, f"SELECT count(*), count(DISTINCT fields[1]), min(len(fields)), max(len(fields)) FROM {rows}"
    )
    if not count:
        raise UserError(f"{log} is empty.")
    if (settings.user or "").isdigit() and (settings.item or "").isdigit():
        return f"SELECT {', '.join(f'fields[{n}] AS {sql.name(str(n))}' for n in range(1, most + 1))} FROM {rows}"

    if form == "auto":
        if most == 4 and all(_RATING.fullmatch(line.strip()) for line in lines[:20] if line.strip()):
            form = "movielens"
        elif fewest == most == 2 and users < count:
            form = "events"
        elif fewest < most and users == count:
            form = "sequences"
        else:
            raise UserError(
                f"{log} has no header that names a user and an item column, and its form is unclear: {count:,} lines "
                f"of {fewest} to {most} fields, with {users:,} different first fields. Set data.format=events for "
                "`user item` per line or data.format=sequences for `user item item ...` per user, or number the "
                "columns, as in data.user=1 data.item=2 data.time=3."
            )
    if most > (limit := {"events": 2, "movielens": 4}.get(form, most)):
        raise UserError(f"data.format={form} has {limit} fields per line, but {log} has a line of {most}.")
    if form == "movielens":
        return f"SELECT fields[1] AS user, fields[2] AS item, fields[3] AS rating, fields[4] AS time FROM {rows}"
    return f"SELECT fields[1] AS user, unnest(if(len(fields) > 1, fields[2:], [NULL])) AS item FROM {rows}"
