"""A DuckDB connection with bounded memory, and quoting for the names and paths that go into its queries."""

import glob
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from seqrec_dist.data.ids import NULL_WORDS
from seqrec_dist.errors import UserError

Database = duckdb.DuckDBPyConnection
PROGRESS_SECONDS = 5.0
_MOST_THREADS = 16
# How a scratch file is written. Compression or dictionaries would take as long as the rest of its query.
SCRATCH = "FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0"
# These start the errors that our own queries raise.
_REFUSAL, _STRAY_QUOTE = "seqrec refuses: ", "seqrec found a stray quote: "


class MalformedText(UserError):
    """A text file has a line that does not fit, perhaps because it quotes its fields in another way."""


@contextmanager
def connect(scratch: Path) -> Iterator[Database]:
    """A database that takes 1 GB of memory plus 0.5 GB per thread. What does not fit is spilled to `scratch`."""
    with duckdb.connect(config={"temp_directory": str(scratch / "spill"), "autoinstall_known_extensions": False}) as db:
        (threads,) = one_row(db, f"SELECT least(current_setting('threads'), {_MOST_THREADS})")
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
    """Turns DuckDB's errors into ones that name the cause. Its own speak of options that users cannot set."""
    try:
        yield
    except duckdb.Error as error:
        raise _explained(log, str(error), error) from error


def _explained(log: str, words: str, error: Exception) -> UserError:
    def part(pattern: str) -> str:
        return found[1] if (found := re.search(pattern, words)) else ""

    file = Path(part(r"\n  file = (.*)") or part(r"""(?i)file ["'](.*?)["']""") or log).name
    if refusal := part(f"^[\\w ]+: {_REFUSAL}(.*)"):
        return UserError(f"Cannot read {log}: {refusal}")
    if _STRAY_QUOTE in words:
        swallowed = words.partition(_STRAY_QUOTE)[2]
        return MalformedText(
            f"In {log}, a stray quote joins several rows into the field {swallowed!r:.120}. Remove it."
        )
    if line := part(r"CSV Error on Line: (\d+)"):
        problem = "has a quote that is not closed, or text after a closing one"
        if fields := part(r"Columns: \d+ Found: (\d+)"):
            header = part(r"Number of Columns: (\d+)")
            problem = f"has {'fewer' if int(fields) < int(header) else 'more'} fields than the {header} of its header"
        elif "Invalid unicode" in words:
            problem = "is in another encoding than the lines before it"
        elif limit := part(r"Maximum line size of (\d+)"):
            problem = f"is longer than the limit of {int(limit) // 10**6} MB"
        original = part("Original Line: ?\n?(.*)")
        return MalformedText(f"Line {int(line):,} of {file} {problem}: {original!r:.120}. Mend or remove it.")
    if "JSON" in words and (place := part(r"in (line \d+|record/value \d+)")):
        return UserError(f"{file} is not a valid JSON record at or just before {place.replace('/value', '')}.")
    if isinstance(error, duckdb.OutOfMemoryException) or "No space left" in words:
        return UserError(f"Reading {log} ran out of memory, or of room under TMPDIR.")
    return UserError(f"Cannot read {file}: it is damaged or cut short, or a column holds values of unlike types.")


def refusal(*pieces: str) -> str:
    """An expression that ends its query with a message, which `reading` passes on. The pieces are expressions."""
    return f"error(concat({', '.join([text(_REFUSAL), *pieces])}))"


def stray_quote(field: str) -> str:
    """An expression that ends its query because this field has swallowed rows."""
    return f"error({text(_STRAY_QUOTE)} || left({field}, 200))"


def is_null_word(value: str) -> str:
    """Whether a text is one of those that programs write for a missing value."""
    return f"(strlen({value}) <= 4 AND lower({value}) IN ({', '.join(map(text, NULL_WORDS))}))"


def is_list(kind: str) -> bool:
    return kind.endswith("]")


def holds_single_values(kind: str) -> bool:
    return not (is_list(kind) or kind.startswith(("MAP", "JSON", "STRUCT")))


def is_whole_number(kind: str) -> bool:
    return kind.endswith(("INT", "INTEGER"))


def is_date(kind: str) -> bool:
    return kind == "DATE" or (kind.startswith("TIMESTAMP") and not is_list(kind))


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
