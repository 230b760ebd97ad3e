"""A DuckDB connection with bounded memory, and quoting for the names and paths that go into its queries."""

import glob
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from seqrec_dist.errors import UserError

Database = duckdb.DuckDBPyConnection
PROGRESS_SECONDS = 5.0


@contextmanager
def connect(scratch: Path, most_threads: int = 16) -> Iterator[Database]:
    """A database that takes 1 GB of memory plus 0.5 GB per thread. What does not fit is spilled to `scratch`."""
    with duckdb.connect(config={"temp_directory": str(scratch / "spill"), "autoinstall_known_extensions": False}) as db:
        (threads,) = one_row(db, f"SELECT least(current_setting('threads'), {most_threads})")
        db.execute(f"SET threads = {threads}; SET memory_limit = '{1000 + 500 * threads}MB'; SET TimeZone = 'UTC'")
        with suppress(duckdb.InvalidInputException):  # in Jupyter it measures progress only if ipywidgets could show it
            db.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false")
        try:
            yield db
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # all that DuckDB leaves of a KeyboardInterrupt
                db.interrupt()  # or closing would wait for the query's other threads
                raise KeyboardInterrupt from None
            raise


@contextmanager
def progress(db: Database, say: Callable[[str], None]) -> Iterator[None]:
    """Tells how far long queries are."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(PROGRESS_SECONDS):
            if (percent := db.query_progress()) > 0:
                say(f"  {percent:.0f}%")

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


@contextmanager
def reading(log: str) -> Iterator[None]:
    """Passes DuckDB's complaint on without its query, and without advice about options that users cannot set."""
    try:
        yield
    except duckdb.Error as error:
        cause = " ".join(str(error).split("Possible")[0].split("\n\n")[0].split())
        raise UserError(f"Cannot read {log}: {cause}") from error


def one_row(db: Database, query: str) -> tuple[Any, ...]:
    return db.execute(query).fetchall()[0]


def name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def text(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def stable_hash(expression: str) -> str:
    """A number below 2**60 for an expression's text. Unlike DuckDB's `hash`, no version of DuckDB can change it."""
    return f"('0x' || left(md5(({expression})::VARCHAR), 15))::BIGINT"


def paths(files: Iterable[Path]) -> str:
    """A list of file names that DuckDB will not take for patterns."""
    return "[" + ", ".join(text(glob.escape(str(file))) for file in files) + "]"


def kinds_of(db: Database, query: str) -> dict[str, str]:
    """Each column's type."""
    return {row[0]: row[1] for row in db.execute(f"DESCRIBE {query}").fetchall()}
