"""Works out the layout of a text log, and gives the query that reads it."""

import csv
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.columns import candidates
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# What stands before a quote within a quoted field: a second quote, or as Spark writes it a backslash. The last is for
# files that quote nothing, in which a quote is a character like any other.
QUOTINGS = ('"', "\\", "")
_SEPARATORS = (",", "\t", ";", "|", " ")
_HEAD_BYTES = 1 << 18
TITLE_LINES = 30
_LINE_BYTES = 32 << 20
# A line of MovieLens' ratings.dat or u.data. With commas it could be Amazon's ratings, which may start with the item.
_RATING = re.compile(r"\d+(::|\t)\d+\1[0-5](\.\d)?\1\d{9,10}")


@dataclass(frozen=True)
class Header:
    """A table's column names, and the number of the line on which they end, from 0."""

    line: int
    separator: str
    names: tuple[str, ...]


def head_lines(file: Path) -> list[str]:
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in head:
        raise UserError(f"{file.name} is neither Parquet, text nor an .xlsx workbook. Save it as one of those.")
    return head.split("\n")


def first_lines(file: Path) -> str:
    """The start of a file, for a message."""
    lines = [line for line in head_lines(file) if line.strip()][:3]
    return "It starts:" + "".join(f"\n  {line!r:.120}" for line in lines)


def find_header(lines: list[str], settings: DataSettings) -> Header | None:
    """The line that names the most of user, item and time; failing that, a first row that looks like names."""
    rows = [
        Header(number, separator, tuple(_fields(line.strip(" "), separator)))
        for number, line in enumerate(lines[:TITLE_LINES])
        for separator in _SEPARATORS
        if separator in line.strip() and line.strip(separator + " ")
    ]

    def roles(row: Header) -> int:
        return sum(bool(candidates(role, row.names, settings)) for role in ("user", "item", "time"))

    # A title such as "User and item report" has the right words, but not the shape of the rows below it.
    usual = {mark: _usual_width([line.rstrip(mark + " ") for line in lines[:200]], mark) for mark in _SEPARATORS}
    splitting = [mark for mark in _SEPARATORS if _usual_width(lines, mark) > 1]
    fitting = [row for row in rows if row.separator in splitting and usual[row.separator] <= len(row.names)]
    rows = [row for row in fitting if row.separator != " " or len(row.names) == usual[" "]]
    rows.sort(key=lambda row: (-roles(row), row.separator == " ", row.line, -len(row.names)))
    if not rows or ((settings.user or "").isdigit() and (settings.item or "").isdigit() and settings.format != "csv"):
        return None
    row = _with_wrapped_names(rows[0], lines)
    # The header alone may end in a separator. So may the rows alone, which DuckDB allows.
    while len(row.names) > _usual_width(lines[row.line + 1 :], row.separator) > 0 and not row.names[-1]:
        row = replace(row, names=row.names[:-1])
    wordy = not any(re.search(r"\d", name) for name in row.names)
    numbered = any(re.search(r"\d", line) for line in lines[row.line + 1 : row.line + 2])
    return row if roles(row) or settings.format == "csv" or (wordy and numbered) else None


def _with_wrapped_names(header: Header, lines: list[str]) -> Header:
    """The header with its further lines, if a name in quotes has a line break."""
    records = csv.reader(lines[header.line : header.line + 4], delimiter=header.separator, strict=True)
    with suppress(csv.Error):
        names = tuple(name.strip() for name in next(records))
        if records.line_num > 1:
            return replace(header, line=header.line + records.line_num - 1, names=names)
    return header


def _fields(line: str, separator: str) -> list[str]:
    line = line.replace('\\"', "") if line.count('\\"') > 1 else line  # quotes within a field, as Spark writes them
    return [field.strip() for field in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))]


def _usual_width(lines: list[str], separator: str) -> int:
    widths = sorted(len(_fields(line, separator)) for line in lines[:200] if line.strip(separator + " "))
    return widths[len(widths) // 2] if widths else 0


def table_query(
    files: list[Path], header: Header, names: Sequence[str], folder_columns: list[str], quoting: str
) -> str:
    """A query for files with this header, whose columns it gives these `names`.

    Every column is trimmed text, so that `007` stays `007`. An empty field is null.
    """
    cells, within_quotes = [f"c{index}" for index in range(len(names))], sql.text('^"(.*)"$')
    trimmed = [f"trim({c})" if quoting else rf"regexp_replace(trim({c}), {within_quotes}, '\1')" for c in cells]
    fields = [
        f"nullif({value}, '') AS {sql.name(name or f'column{index + 1}')}"
        for index, (value, name) in enumerate(zip(trimmed, names, strict=True))
    ]
    # Files that were joined with `cat` repeat their header, and spreadsheets write empty rows.
    pairs = zip(trimmed, header.names, strict=True)
    not_header = " OR ".join(f"{value} IS DISTINCT FROM {sql.text(name)}" for value, name in pairs if name)
    conditions = [not_header or "true", " OR ".join(f"{value} != ''" for value in trimmed)]
    if quoting and any(map(_has_quotes, files)):
        conditions += [f"if({_swallows_rows(cell, header)}, {sql.stray_quote(cell)}, true)" for cell in cells]
    skipped = header.line + 1
    if not all(_quotes_pair_up(line, header.separator) for file in files for line in head_lines(file)[:skipped]):
        files, skipped = [_without_first_lines(file, skipped) for file in files], 0
    return f"""
        SELECT {", ".join([*fields, *map(sql.name, folder_columns)])}
        FROM read_csv({sql.paths(files)}, auto_detect = false, header = false, skip = {skipped},
            columns = {{{", ".join(f"{cell}: 'VARCHAR'" for cell in cells)}}}, delim = {sql.text(header.separator)},
            quote = {sql.text(QUOTINGS[0] if quoting else "")}, escape = {sql.text(quoting)},
            hive_partitioning = {bool(folder_columns)}, hive_types_autocast = false)
        WHERE ({") AND (".join(conditions)})
    """


def _quotes_pair_up(line: str, separator: str) -> bool:
    """Whether each quote in a line opens or closes a field. In skipping any other line, DuckDB would skip rows too."""
    mark = re.escape(separator)
    return '"' not in re.sub(rf'(^|(?<={mark}))"[^"\\]*"(?={mark}|$)', "", line)


def _without_first_lines(file: Path, count: int) -> Path:
    """A copy beside the unpacked file. Its first lines are empty, so that the others keep their numbers."""
    (copy := file.parent / ".rows" / file.name).parent.mkdir(exist_ok=True)
    with file.open("rb") as source, copy.open("wb") as target:
        for _ in islice(source, count):
            target.write(b"\n")
        shutil.copyfileobj(source, target)
    return copy


def _has_quotes(file: Path) -> bool:
    with file.open("rb") as stream:
        return any(b'"' in block for block in iter(lambda: stream.read(1 << 20), b""))


def _swallows_rows(cell: str, header: Header) -> str:
    """SQL for whether a field with line breaks has a row's separators for each. In prose a space would follow them."""
    separator = sql.text(header.separator)
    lines, separators = rf"len(regexp_split_to_array({cell}, '\n+')) - 1", f"len(string_split({cell}, {separator})) - 1"
    as_rows = f"{separators} = {len(header.names) - 1} * ({lines}) AND NOT contains({cell}, {separator} || ' ')"
    return f"if(contains({cell}, chr(10)), {as_rows}, false)"


def headerless_query(db: sql.Database, files: list[Path], settings: DataSettings, quoting: str) -> str:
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
    numbered = (settings.user or "").isdigit() and (settings.item or "").isdigit()
    if numbered and separator in ",\t;|" and any(map(_has_quotes, files)):  # a field in quotes may hold separators
        names = [str(number + 1) for number in range(_usual_width(lines, separator))]
        return table_query(files, Header(-1, separator, ("",) * len(names)), names, [], quoting)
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
    if numbered:
        return f"SELECT {', '.join(f'fields[{n}] AS {sql.name(str(n))}' for n in range(1, most + 1))} FROM {rows}"

    if form == "auto":
        if most == 4 and all(_RATING.fullmatch(line.strip()) for line in lines[:20] if line.strip()):
            form = "movielens"
        elif fewest == most == 2 and users < count:
            form = "events"
        elif fewest < most and users == count:
            form = "sequences"
        else:
            fields = f"{fewest} to {most}" if fewest < most else most
            forms = ", or set data.format=events for `user item` per line" if most == 2 else ""
            if most > 2 and (fewest < most or users * len(files) >= count):
                forms = ", or if each line is a user followed by nothing but items, set data.format=sequences"
            raise UserError(
                f"{log} has no header that names a user and an item column, and its form is unclear: {count:,} lines "
                f"of {fields} fields, with {users:,} different first fields. Number its columns from 1 with "
                f"data.user=N, data.item=N and data.time=N{forms}. {first_lines(files[0])}"
            )
    if most > (limit := {"events": 2, "movielens": 4}.get(form, most)):
        raise UserError(f"data.format={form} has {limit} fields per line, but {log} has a line of {most}.")
    if form == "movielens":
        return f"SELECT fields[1] AS user, fields[2] AS item, fields[3] AS rating, fields[4] AS time FROM {rows}"
    return f"SELECT fields[1] AS user, unnest(if(len(fields) > 1, fields[2:], [NULL])) AS item FROM {rows}"
