"""A DuckDB connection with bounded memory, and quoting for the names and paths that go into its queries."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

Database = duckdb.DuckDBPyConnection


def connect(scratch: Path) -> Database:
    """Memory is limited per thread. What does not fit is spilled to `scratch`."""
    db = duckdb.connect(config={"temp_directory": str(scratch / "spill"), "autoinstall_known_extensions": False})
    (threads,) = one_row(db, "SELECT least(current_setting('threads'), 16)")
    db.execute(f"SET threads = {threads}; SET memory_limit = '{1000 + 500 * threads}MB'")
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def one_row(db: Database, query: str) -> tuple[Any, ...]:
    return db.execute(query).fetchall()[0]


def name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def text(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def paths(files: Iterable[Path]) -> str:
    """A list of file names that DuckDB will not take for patterns."""
    return "[" + ", ".join(text(glob.escape(str(file))) for file in files) + "]"


def first_lines(error: Exception) -> str:
    """DuckDB's message without its query, and without advice about options that users cannot set."""
    return " ".join(str(error).split("Possible")[0].split("\n\n")[0].split())
