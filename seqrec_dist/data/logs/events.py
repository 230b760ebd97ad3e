"""Reads a raw log once, into clean events: `user`, `item`, `time` and their place in the file."""

from dataclasses import dataclass
from pathlib import Path

from seqrec_dist.data.logs import sql, times
from seqrec_dist.data.logs.columns import Columns, candidates, choose_columns
from seqrec_dist.data.logs.filters import filter_condition
from seqrec_dist.data.logs.forms import log_query
from seqrec_dist.data.logs.source import Source
from seqrec_dist.data.logs.unpack import unpack
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# A log that loses more than this share of its rows has probably been misread.
_MOST_MISSING = 0.1


@dataclass(frozen=True)
class Events:
    """Describes the view `events(user, item, time, place)`. `time` is in nanoseconds, or null throughout."""

    count: int
    columns: Columns
    dropped: dict[str, int]
    # Whether each event has a time of its own, so that the same user, item and time is a repeat.
    own_times: bool
    # Nanoseconds in the unit of the log's times.
    time_unit: int


def read_events(db: sql.Database, source: Source, settings: DataSettings, scratch: Path) -> Events:
    root, files = unpack(*source.on_disk(scratch), scratch / "log")
    with sql.reading(source.name):
        db.execute(f"CREATE VIEW stored AS {_with_records_spread(db, log_query(db, root, files, settings), settings)}")
        stored = sql.kinds_of(db, "stored")
        columns = choose_columns(source.name, list(stored), lambda: _dated(db, stored), settings)
        filtered = filter_condition(settings.filter, stored, {})[1] if settings.filter else set()
        listed = _define_log(db, stored, columns, filtered)

        kinds, time, unreadable, kept = sql.kinds_of(db, "log"), "NULL::BIGINT", "NULL::VARCHAR", "true"
        if columns.time:
            given, kind = sql.name(columns.time), kinds[columns.time]
            time = times.time_expression(db, "log", columns.time, kind, settings.time_format)
            if kind == "VARCHAR" or settings.time_format:
                unreadable = f"if({time} IS NULL AND {times.present(given)}, {given}::VARCHAR, NULL)"
        _refuse_rounded(db, kinds, columns)
        user, item = (_id_expression(db, column, kinds[column]) for column in (columns.user, columns.item))
    with sql.reading(f"{source.name} with data.filter={settings.filter}" if settings.filter else source.name):
        if settings.filter:
            dates = {columns.time: f"make_timestamp({time})"} if columns.time else {}
            kept = f"coalesce(({filter_condition(settings.filter, kinds, dates)[0]})::BOOLEAN, false)"
        fields = f"{user} AS user, {item} AS item, {time} AS time, {unreadable} AS unreadable, {kept} AS kept"
        db.execute(f"COPY (SELECT {fields} FROM log) TO {sql.text(scratch / 'events.parquet')}")

    count, dropped, unit = _complete_events(db, source.name, columns, scratch / "events.parquet")
    own_times = columns.time is not None and (columns.time in listed or columns.item not in listed)
    return Events(count, columns, dropped, own_times, unit)


def _with_records_spread(db: sql.Database, query: str, settings: DataSettings) -> str:
    """A row per user with a list of records, as Spark's `collect_list(struct(...))` makes, becomes a row per record."""
    kinds = sql.kinds_of(db, query)
    records = [column for column, kind in kinds.items() if kind.startswith("STRUCT") and kind.endswith(")[]")]
    if len(records) != 1 or set(candidates("item", list(kinds), settings)) - set(records):
        return query
    return f"SELECT * EXCLUDE ({sql.name(records[0])}), unnest({sql.name(records[0])}, max_depth := 2) FROM ({query})"


def _dated(db: sql.Database, kinds: dict[str, str]) -> list[str]:
    pattern = sql.text(rf"\[?({times.TIME_PATTERN})([,\]].*)?")
    checks = (f"bool_and(regexp_full_match({sql.name(column)}::VARCHAR, {pattern}))" for column in kinds)
    verdicts = sql.one_row(db, f"SELECT {', '.join(checks)} FROM (FROM stored LIMIT 100)")
    return [column for column, dated in zip(kinds, verdicts, strict=True) if dated]


def _define_log(db: sql.Database, kinds: dict[str, str], columns: Columns, filtered: set[str]) -> set[str]:
    """Defines the view `log`, which has a row per event. Returns the columns that were lists."""
    lists = {}
    for column in filter(None, (columns.item, columns.time, *sorted(filtered))):
        value = sql.name(column)
        if kinds[column].endswith("]"):
            lists[column] = value
        elif kinds[column] == "VARCHAR" and (lists or column == columns.item):
            # pandas writes a list into a CSV as [1, 2] or ['a', 'b'].
            sample = f"(SELECT {value} AS v FROM stored WHERE v IS NOT NULL LIMIT 100)"
            if all(sql.one_row(db, f"SELECT bool_and(v LIKE '[%]'), bool_or(v LIKE '%,%') FROM {sample}")):
                lists[column] = f"{value}::VARCHAR[]"
    if columns.item not in lists:
        db.execute("CREATE VIEW log AS FROM stored")
        return set()
    items, spread = lists[columns.item], []
    for column, value in lists.items():
        uneven = sql.text(f"a row's lists in {columns.item} and {column} differ in length")
        spread.append(f"unnest(if(len({value}) != len({items}), error({uneven}), {value})) AS {sql.name(column)}")
    db.execute(f"CREATE VIEW log AS SELECT * REPLACE ({', '.join(spread)}) FROM stored")
    return set(lists)


def _refuse_rounded(db: sql.Database, kinds: dict[str, str], columns: Columns) -> None:
    """Refuses ids and times that were rounded.

    A spreadsheet saves a long number as 1.23457E+11, which would merge different ids or times.
    """
    for column in (columns.user, columns.item, columns.time):
        if column and kinds[column] == "VARCHAR":
            sample = f"(SELECT {sql.name(column)} AS v FROM log LIMIT 1000)"
            (rounded,) = sql.one_row(db, rf"SELECT min(v) FROM {sample} WHERE v ~ '\d[.,]\d{{1,5}}E\+\d\d'")
            if rounded:
                raise UserError(
                    f"Column {column} has {rounded}, a number that a spreadsheet rounded. Export it as text."
                )


def _id_expression(db: sql.Database, column: str, kind: str) -> str:
    value = sql.name(column)
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        raise UserError(f"Column {column} holds values of type {kind}, which cannot be ids.")
    if kind in ("FLOAT", "DOUBLE"):
        return f"if(isnan({value}), NULL, {value})"
    if kind == "HUGEINT":  # JSON numbers of both signs; Parquet has no such type
        (fits,) = sql.one_row(db, f"SELECT count(try_cast({value} AS BIGINT)) = count({value}) FROM log")
        return f"{value}::{'BIGINT' if fits else 'VARCHAR'}"
    return value if kind.endswith(("INT", "INTEGER", "BLOB")) else f"nullif({value}::VARCHAR, '')"


def _complete_events(db: sql.Database, name: str, columns: Columns, file: Path) -> tuple[int, dict[str, int], int]:
    """Defines the view `events`. Returns its number of rows, the others' reasons, and the unit of its times."""
    rows, timed = f"read_parquet({sql.paths([file])})", "time IS NOT NULL" if columns.time else "true"
    total, wanted, no_user, no_item, no_time, unreadable, largest = sql.one_row(
        db,
        f"""SELECT count(*), count(*) FILTER (kept), count(*) FILTER (kept AND user IS NULL),
               count(*) FILTER (kept AND user IS NOT NULL AND item IS NULL),
               count(*) FILTER (kept AND user IS NOT NULL AND item IS NOT NULL AND NOT ({timed})),
               min(unreadable) FILTER (kept), max(abs(time)) FILTER (kept)
            FROM {rows} WHERE user IS NOT NULL OR item IS NOT NULL OR time IS NOT NULL""",
    )
    if unreadable is not None:
        raise UserError(
            f"{name} has the value {unreadable!r} in column {columns.time}, which does not read as a time like the "
            "others. Mend it, or give the spelling with data.time_format, such as '%d/%m/%Y %H:%M'."
        )
    if not wanted:
        raise UserError(
            f"None of the {total:,} rows of {name} meets data.filter." if total else f"{name} has no events."
        )
    missing = {"no user": no_user, "no item": no_item, "no time": no_time}
    if sum(missing.values()) > max(_MOST_MISSING * wanted, min(wanted // 2, 10)):
        reasons = ", ".join(f"{count:,} have {reason}" for reason, count in missing.items() if count)
        lacking = {"no user": columns.user, "no item": columns.item, "no time": columns.time}[
            max(missing, key=missing.__getitem__)
        ]
        raise UserError(
            f"Of the {wanted:,} rows of {name}, {reasons}. Check data.user, data.item and data.time. If that is as it "
            f"should be, leave those rows out with a filter such as data.filter='{lacking} is not null'."
        )
    times.refuse_mixed_units(db, f"(FROM {rows} WHERE kept)", columns.time)
    unit = times.nanoseconds_per_unit(float(largest or 0))
    db.execute(f"""
        CREATE VIEW events AS SELECT user, item, (time * {unit})::BIGINT AS time, file_row_number AS place
        FROM {rows} WHERE kept AND user IS NOT NULL AND item IS NOT NULL AND {timed}
    """)
    return wanted - sum(missing.values()), {"not meeting data.filter": total - wanted, **missing}, unit
