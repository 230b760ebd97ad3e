"""Reads the items of `allow` or `deny`."""

import csv
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from seqrec_dist.core.storage import Location
from seqrec_dist.data.logs import sql, text
from seqrec_dist.data.logs.columns import candidates, item_column
from seqrec_dist.data.logs.forms import Rows, in_any_quoting
from seqrec_dist.data.logs.id_columns import id_expression
from seqrec_dist.data.logs.source import Files
from seqrec_dist.data.logs.unpack import is_json, is_parquet, unpack
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError


def read_item_list(key: str, value: str, settings: DataSettings) -> pa.Array:
    """The ids that a setting lists.

    `[a,b]`, a file with an id per line, or a table with an item column, which is found as in a log.
    """
    with TemporaryDirectory(prefix="seqrec-") as folder, sql.connect(Path(folder)) as db, sql.reading(f"{key}={value}"):
        if value.startswith("[") and value.endswith("]"):
            return _ids_of(db, _in_brackets(value))
        place = Location.parse(value)
        if not place.is_file():
            raise UserError(f"{key}={value} is not a file. To list items in place, write {key}=[a,b].")
        if not any(block.strip() for block in place.blocks()):
            return _ids_of(db, [])
        on_disk = Files(place.name, place.parent, [place]).on_disk(Path(folder))
        root, (file,) = unpack(*on_disk, Path(folder, "list"), DataSettings())
        is_text = not is_parquet(file) and not is_json(file)
        if is_text and (ids := _plain_list(file, settings)) is not None:
            return _ids_of(db, ids)

        def read(rows: Rows) -> pa.Array:
            db.execute(f"CREATE OR REPLACE VIEW list AS {rows.query}")
            names = list(sql.kinds_of(db, "list"))
            try:
                return _column_of_list(db, item_column(value, names, settings.item))
            except UserError as error:
                raise UserError(f"{error} {text.first_lines(file) if is_text else ''}") from error

        return in_any_quoting(db, value, root, [file], DataSettings(format="csv" if is_text else "auto"), read)


def _plain_list(file: Path, settings: DataSettings) -> list[str] | None:
    """The ids of a text file that has one per line, or a list in brackets. None if it is a table."""
    text.head_lines(file)  # refuses what is not text
    content = file.read_text("utf-8-sig", "replace").strip()
    if content.startswith("[") and content.endswith("]") and "]" not in content[:-1]:
        return _in_brackets(content.replace("\n", " "))
    lines = [line for raw in content.split("\n") if (line := raw.rstrip(" \t,;").lstrip(" "))]
    # The line that names the column ends any title.
    for number, line in enumerate(lines[: text.TITLE_LINES]):
        fields = re.split(r"[,;\t|]", line)
        if any(
            candidates("item", fields, each) for each in (settings, DataSettings()) if not (each.item or "").isdigit()
        ):
            return None if len(fields) > 1 else _unquoted(lines[number + 1 :])
    lines = [line.lstrip("\t,;") for line in lines]  # a sheet's first columns may be empty
    separated = sum(bool(re.search(r"[,;\t]", re.sub(r'^".*"$|^#.*', "", line))) for line in lines)
    return None if 2 * separated > len(lines) else _unquoted(lines)


def _unquoted(lines: list[str]) -> list[str]:
    return [line[1:-1].replace('""', '"') if re.fullmatch(r'".*"', line) else line for line in lines]


def _in_brackets(listed: str) -> list[str]:
    items = next(csv.reader([listed[1:-1].strip()], skipinitialspace=True, escapechar="\\"), [])
    return [item.strip().strip("'") for item in items]


def _ids_of(db: sql.Database, texts: list[str]) -> pa.Array:
    db.register("list", pa.table({"item": pa.array(texts, pa.string())}))
    return _column_of_list(db, "item")


def _column_of_list(db: sql.Database, column: str) -> pa.Array:
    # A word such as NA stays, since it may be a model's id, and else matches nothing.
    ids = id_expression(db, "list", column, sql.kinds_of(db, "list")[column], keep_null_words=True)
    return db.sql(f"SELECT {ids} FROM list").to_arrow_table().column(0).drop_null().combine_chunks()
