"""Turns the files of a log, whatever their form, into one query."""

from itertools import groupby
from pathlib import Path

from seqrec_dist.data import sql, text
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError


def log_query(db: sql.Database, files: list[Path], settings: DataSettings) -> str:
    """A query for the log's rows in file order, under its own column names."""
    if settings.format == "parquet" or (settings.format == "auto" and _is_parquet(files[0])):
        return f"SELECT * FROM read_parquet({sql.paths(files)}, union_by_name = true)"
    if settings.format in ("events", "sequences"):
        return text.headerless_query(db, files, text.head_lines(files[0]), settings.format)

    headers = {file: text.find_header(text.head_lines(file), settings) for file in files}
    if settings.format == "auto" and not any(headers.values()):
        return text.headerless_query(db, files, text.head_lines(files[0]), settings.format)
    queries = []
    for header, run in groupby(files, headers.get):
        alike = list(run)
        if header is None:
            raise UserError(f"{alike[0].name} has no header that names its columns.")
        queries.append(text.table_query(alike, header))
    return " UNION ALL BY NAME ".join(queries)


def _is_parquet(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"PAR1"
