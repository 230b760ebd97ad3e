"""Reads the table in an Excel workbook as a CSV file, so that it follows the same rules as text."""

import csv
import zipfile
from pathlib import Path
from typing import Any

from seqrec_dist.data.logs import text
from seqrec_dist.data.logs.columns import candidates
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# Excel keeps 15 digits of a number.
_ROUNDED_FROM = 10**15


def is_workbook(file: Path) -> bool:
    with file.open("rb") as stream:
        if stream.read(4) != b"PK\x03\x04":
            return False
    with zipfile.ZipFile(file) as archive:
        return "xl/workbook.xml" in archive.namelist()


def sheet_as_csv(file: Path, settings: DataSettings) -> Path:
    """Replaces the workbook, which is a link or a copy, by its only sheet, or by the one with an item column."""
    from python_calamine import CalamineError, CalamineWorkbook  # imported here, so that other forms do not wait for it

    sheets = {}
    try:
        with file.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            for number, name in enumerate(workbook.sheet_names):
                if (sheet := workbook.get_sheet_by_name(name, load_merged_cells=False)).height:
                    sheets[name] = file.with_name(f".{file.name}.{number}")
                    with sheets[name].open("x", encoding="utf-8", newline="") as out:
                        csv.writer(out, lineterminator="\n").writerows(map(_cell, row) for row in sheet.iter_rows())
    except CalamineError as error:
        raise UserError(f"Cannot read the workbook {file.name}: it is damaged. Save it again.") from error
    if not sheets:
        raise UserError(f"{file.name} is empty.")
    # A log has users too, while a sheet beside it that describes the items has none.
    for roles in ((), ("item",), ("item", "user")):
        if len(fitting := [name for name, table in sheets.items() if _has_columns(table, roles, settings)]) == 1:
            return sheets[fitting[0]].replace(file)
    raise UserError(f"{file.name} has several sheets ({', '.join(sheets)}). Save the right one as a file of its own.")


def _has_columns(table: Path, roles: tuple[str, ...], settings: DataSettings) -> bool:
    """Whether one of the table's first lines names a column for each of the roles."""
    rows = csv.reader(text.head_lines(table)[: text.TITLE_LINES])
    return any(all(candidates(role, row, settings) for role in roles) for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value) if abs(value) < _ROUNDED_FROM else f"{value:.14E}"
    return value
