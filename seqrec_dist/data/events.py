"""Reads a raw log once, into clean events: `user`, `item`, `time` and their place in the file."""

from dataclasses import dataclass
from pathlib import Path

import duckdb

from seqrec_dist.data import sql, times
from seqrec_dist.data.columns import Columns, choose_columns
from seqrec_dist.data.forms import log_query
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# A log that loses more than this share of its rows has probably been misread.
_MOST_MISSING = 0.2


@dataclass(frozen=True)
class Events:
    """Describes the view `events(user, item, time, place)`. `time` is in nanoseconds, or null throughout."""

    count: int
    columns: Columns
    dropped: dict[str, int]


def read_events(db: sql.Database, name: str, files: list[Path], settings: DataSettings, scratch: Path) -> Events:
    try:
        db.execute(f"CREATE VIEW log AS {log_query(db, files, settings)}")
        kinds = {row[0]: row[1] for row in db.execute("DESCRIBE log").fetchall()}
        columns = choose_columns(name, list(kinds), _dated(db, kinds), settings)
        time, unreadable = "NULL::BIGINT", "NULL::VARCHAR"
        if columns.time:
            time = times.time_expression(db, "log", columns.time, kinds[columns.time], settings.time_format)
            given = sql.name(columns.time)
            if kinds[columns.time] == "VARCHAR" or settings.time_format:
                unreadable = f"if({time} IS NULL AND {times.present(given)}, {given}::VARCHAR, NULL)"
        user, item = (_id_expression(column, kinds[column]) for column in (columns.user, columns.item))
        db.execute(f"""
            COPY (SELECT {user} AS user, {item} AS item, {time} AS time, {unreadable} AS unreadable FROM log)
            TO {sql.text(scratch / "events.parquet")}
        """)
    except (duckdb.Error, OSError) as error:
        raise UserError(f"Cannot read {name}: {sql.first_lines(error)}") from error
    return _complete_events(db, name, columns, f"read_parquet({sql.paths([scratch / 'events.parquet'])})")


def _dated(db: sql.Database, kinds: dict[str, str]) -> list[str]:
    checks = (f"bool_and(regexp_full_match({sql.name(c)}::VARCHAR, {sql.text(times.TIME_PATTERN)}))" for c in kinds)
    verdicts = sql.one_row(db, f"SELECT {', '.join(checks)} FROM (FROM log LIMIT 100)")
    return [column for column, dated in zip(kinds, verdicts, strict=True) if dated]


def _id_expression(column: str, kind: str) -> str:
    value = sql.name(column)
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        raise UserError(f"Column {column} holds values of type {kind}, which cannot be ids.")
    if kind in ("FLOAT", "DOUBLE"):
        return f"if(isnan({value}), NULL, {value})"
    return value if kind.endswith(("INT", "INTEGER", "BLOB")) else f"nullif({value}::VARCHAR, '')"


def _complete_events(db: sql.Database, name: str, columns: Columns, rows: str) -> Events:
    """Counts the rows that lack a field, and defines the view `events` without them."""
    timed = "time IS NOT NULL" if columns.time else "true"
    total, no_user, no_item, no_time, unreadable, largest = sql.one_row(
        db,
        f"""SELECT count(*), count(*) - count(user), count(*) FILTER (user IS NOT NULL AND item IS NULL),
               count(*) FILTER (user IS NOT NULL AND item IS NOT NULL AND NOT ({timed})),
               first(unreadable) FILTER (unreadable IS NOT NULL), max(abs(time))
            FROM {rows} WHERE user IS NOT NULL OR item IS NOT NULL OR time IS NOT NULL""",
    )
    if unreadable is not None:
        raise UserError(
            f"{name} has the value {unreadable!r} in column {columns.time}, which does not read as a time like the "
            "others. Mend it, or give the spelling with data.time_format, such as '%d/%m/%Y %H:%M'."
        )
    dropped = {"no user": no_user, "no item": no_item, "no time": no_time}
    dropped = {reason: count for reason, count in dropped.items() if count}
    if not total:
        raise UserError(f"{name} has no events.")
    if sum(dropped.values()) > _MOST_MISSING * total:
        reasons = ", ".join(f"{count:,} have {reason}" for reason, count in dropped.items())
        raise UserError(f"Of the {total:,} rows of {name}, {reasons}. Check data.user, data.item and data.time.")
    scale = times.nanoseconds_per_unit(float(largest or 0))
    db.execute(f"""
        CREATE VIEW events AS
        SELECT user, item, (time * {scale})::BIGINT AS time, file_row_number AS place
        FROM {rows} WHERE user IS NOT NULL AND item IS NOT NULL AND {timed}
    """)
    return Events(total - sum(dropped.values()), columns, dropped)
