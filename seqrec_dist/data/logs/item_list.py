"""Reads the items of `allow` or `deny`."""

import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from seqrec_dist.core.storage import Location
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.columns import candidates
from seqrec_dist.data.logs.forms import log_query
from seqrec_dist.data.logs.source import Files
from seqrec_dist.data.logs.unpack import is_json, is_parquet, unpack
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError


def read_item_list(key: str, value: str, settings: DataSettings) -> pa.Array:
    """The ids that a setting lists.

    `[a,b]`, a file with an id per line, or a table with an item column, which is found as in a log.
    """
    if value.startswith("[") and value.endswith("]"):
        items = next(csv.reader([value[1:-1]], skipinitialspace=True, escapechar="\\"), [])
        return pa.array([item.strip().strip("'") for item in items if item.strip()], pa.string())
    place = Location.parse(value)
    if not place.is_file():
        raise UserError(f"{key}={value} is not a file. To list items in place, write {key}=[a,b].")
    if not any(block.strip() for block in place.blocks()):
        return pa.array([], pa.string())
    with TemporaryDirectory(prefix="seqrec-") as folder, sql.connect(Path(folder)) as db, sql.reading(value):
        root, (file,) = unpack(*Files(place.name, place.parent, [place]).on_disk(Path(folder)), Path(folder, "list"))
        if not is_parquet(file) and not is_json(file):
            lines = [
                line.strip() for line in file.read_bytes().decode("utf-8-sig", "replace").split("\n") if line.strip()
            ]
            if not all(any(mark in line for mark in ",;\t") for line in lines):
                ids = [line.removeprefix('"').removesuffix('"') for line in lines]
                return pa.array(ids[bool(_item_columns(ids[:1], settings)) :], pa.string())
        query = log_query(db, root, [file], DataSettings(format="auto" if is_parquet(file) or is_json(file) else "csv"))
        names = list(sql.kinds_of(db, query))
        found = names if len(names) == 1 else _item_columns(names, settings)
        if len(found) != 1:
            raise UserError(f"{value} needs one column named item_id, or an id per line. It has: {', '.join(names)}.")
        return (
            db.sql(f"SELECT {sql.name(found[0])} FROM ({query})")
            .to_arrow_table()
            .column(0)
            .drop_null()
            .combine_chunks()
        )


def _item_columns(names: list[str], settings: DataSettings) -> list[str]:
    return candidates("item", names, settings) or candidates("item", names, DataSettings())
