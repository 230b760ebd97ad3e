"""Reads a raw log once, into clean events: `user`, `item`, `time`, their place in the file, and any attributes."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from seqrec_dist.data.logs import sql, times
from seqrec_dist.data.logs.attributes import Attributes, find_attributes
from seqrec_dist.data.logs.columns import Columns, candidates, the_column, usual
from seqrec_dist.data.logs.filters import Filter
from seqrec_dist.data.logs.forms import Rows, in_any_quoting
from seqrec_dist.data.logs.id_columns import id_expression
from seqrec_dist.data.logs.lists import NO_EVENT, Lists
from seqrec_dist.data.logs.order import choose_order, named_time_columns
from seqrec_dist.data.logs.source import Log
from seqrec_dist.data.logs.unpack import unpack
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# A log that loses more than this share of its rows has probably been misread.
_MOST_MISSING = 0.1
MOST_TYPES = 64
_FILTERED = "not meeting data.filter"


@dataclass(frozen=True)
class Events:
    """Describes the view `events(user, item, time, place)`, which also has the columns of `attributes`.

    `time` is in nanoseconds, or null throughout.
    """

    count: int
    columns: Columns
    dropped: dict[str, int]
    # Whether each event has a time of its own, so that the same user, item and time is a repeat.
    own_times: bool
    # What a number in the log's time column means.
    scale: times.Scale | None = None
    attributes: Attributes = field(default_factory=Attributes)
    # For a log that its user has split, the values in the view's column `period`.
    periods: tuple[int, ...] = ()


@dataclass(frozen=True)
class _Reading:
    """How a log was read. `names` are all its columns, and `filtered` those that its filter reads."""

    user: str
    item: str
    order: list[times.TimeColumn]
    own_times: bool
    names: list[str]
    filtered: set[str]
    attributes: Attributes


def read_events(
    db: sql.Database, source: Log, settings: DataSettings, scratch: Path, known_item: str | None = None
) -> Events:
    """`known_item` is the item column of a model's own log. It is the default if this log has it too."""
    row_filter = Filter(settings.filter) if settings.filter else None
    root, files = unpack(*source.on_disk(scratch), scratch / "log", settings)
    file = scratch / "events.parquet"

    def copy(rows: Rows) -> _Reading:
        known = known_item if known_item and known_item in sql.kinds_of(db, rows.query) else None
        return _copy_rows(db, source, rows, replace(settings, item=settings.item or known), row_filter, file)

    reading = in_any_quoting(db, source.name, root, files, settings, copy)
    with sql.reading(source.name):
        rows = f"read_parquet({sql.paths([file])})"
        if reading.attributes.event and not _holds_types(db, reading.attributes.event, rows, settings):
            reading = replace(reading, attributes=replace(reading.attributes, event=None))
        return _complete_events(db, source.name, reading, rows)


def _holds_types(db: sql.Database, column: str, rows: str, settings: DataSettings) -> bool:
    """Whether the column has few enough values. One that was only found by its name may hold something else."""
    (count,) = sql.one_row(db, f"SELECT count(DISTINCT type) FROM {rows} WHERE reason IS NULL")
    if count > MOST_TYPES and (settings.event or settings.targets or settings.type_weights):
        raise UserError(
            f"Column {column} has {count:,} values, and the limit for event types is {MOST_TYPES}. Keep fewer with "
            "data.filter, name another column with data.event, or read this one with data.event_features."
        )
    return bool(0 < count <= MOST_TYPES)


def _copy_rows(
    db: sql.Database, source: Log, rows: Rows, settings: DataSettings, row_filter: Filter | None, file: Path
) -> _Reading:
    """Writes a row per event to `file`: its ids, its times as numbers, and the reason if it is left out."""
    db.execute(f"CREATE OR REPLACE VIEW stored AS {rows.query}")
    names = list(sql.kinds_of(db, "stored"))
    user, item = (
        the_column(source.name, role, candidates(role, names, settings), names, getattr(settings, role))
        for role in ("user", "item")
    )
    if user == item:
        raise UserError(f"data.user and data.item both name the column {user}. The columns are: {', '.join(names)}.")
    filtered = row_filter.columns(names) if row_filter else set()
    attributes = find_attributes(source.name, names, (user, item), settings)
    ordering, own_times = _define_log(db, source, user, item, filtered | set(attributes.columns.values()), settings)
    kinds = sql.kinds_of(db, "log")
    if (found := attributes.event) and not settings.event:
        usable = sql.holds_single_values(kinds[found]) and found not in (*rows.unusable, *ordering)
        attributes = attributes if usable else replace(attributes, event=None)
    rows.require([user, item, *ordering, *filtered, *attributes.columns.values()])

    read = times.read_column if len(ordering) == 1 else times.read_one_of_several
    order = [read(db, "log", name, kinds[name], settings.time_format) for name in ordering]
    fields = {
        role: id_expression(db, "log", name, kinds[name], settings.keep_null_words)
        for role, name in (("user", user), ("item", item))
    }
    kept = row_filter.condition(db, "log", kinds, settings) if row_filter else "true"
    fields["reason"] = f"coalesce({NO_EVENT}, if({kept}, NULL, {sql.text(_FILTERED)}))"
    fields |= {
        name: f"if({fields['reason']} IS NULL, {value}, NULL)"
        for name, value in attributes.expressions(db, "log").items()
    }
    unread = []
    for place, column in enumerate(order):
        fields[f"whole{place}"] = column.whole
        fields[f"number{place}"] = f"if({column.whole} IS NULL, {column.number}, NULL)"
        fields[given := f"unread{place}"] = sql.name(column.name)
        present = f"{given}::VARCHAR != '' AND NOT {sql.is_null_word(f'{given}::VARCHAR')}"
        lost = f"if(whole{place} IS NULL AND number{place} IS NULL, {present}, false)"
        unread.append(f"if({lost}, {given}::VARCHAR, NULL) AS {given}")
    query = f"SELECT {', '.join(f'{value} AS {name}' for name, value in fields.items())} FROM log"
    query = f"SELECT * REPLACE ({', '.join(unread)}) FROM ({query})" if order else query
    db.execute(f"COPY ({query}) TO {sql.text(file)} ({sql.SCRATCH})")
    return _Reading(user, item, order, own_times, names, filtered, attributes)


def _define_log(
    db: sql.Database, source: Log, user: str, item: str, others: set[str], settings: DataSettings
) -> tuple[list[str], bool]:
    """Defines the view `log`, with a row per event, for these columns and the `others` that are read.

    Returns the columns that order it, and `Events.own_times`.
    """
    lists, names = Lists(db, user, item), list(sql.kinds_of(db, "stored"))
    if lists.items is None:
        db.execute(f"CREATE OR REPLACE VIEW log AS SELECT *, NULL::VARCHAR AS {NO_EVENT} FROM stored")
        order = choose_order(db, source.name, "stored", user, item, settings)
        own_times = bool(order)
    else:
        if settings.time is not None:
            order = named_time_columns(source.name, names, settings.time)
        elif listed := lists.times():
            order = [the_column(source.name, "time", listed, names, None)]
        elif not usual("time", names) and lists.one_row_per_user():
            order = []  # a row's own time could change no order
        else:
            order = choose_order(db, source.name, "stored", user, item, settings)
        own_times = bool(lists.spread([*order, *sorted(others)]) & set(order))
    if not order and not source.keeps_order and not (lists.items and lists.one_row_per_user()):
        raise UserError(f"{source.name} keeps no order of its rows, so it needs a time column. Name it with data.time.")
    return order, own_times


def _complete_events(db: sql.Database, name: str, reading: _Reading, rows: str) -> Events:
    """Defines the view `events`, and counts the other rows by their reasons."""
    order, wanted = reading.order, f"{rows} WHERE reason IS NULL"
    numbers = [_numbers(db, name, column, place, wanted) for place, column in enumerate(order)]
    scales = [times.find_scale(db, c, f"SELECT {n} AS n FROM {wanted}") for c, n in zip(order, numbers, strict=True)]
    keys = [scale.of(number) for scale, number in zip(scales, numbers, strict=True)]
    if len(order) > 1 and scales[0].dated and order[1].kind == "clock":
        # Midnight is at one hour of UTC, or with summer time at two. With more, the dates have their own clock.
        (hours,) = sql.one_row(db, f"SELECT count(DISTINCT {keys[0]} % {times.DAY}) FROM {wanted}")
        keys[:2] = [f"({keys[0]} + {keys[1]})"] if hours <= 2 else keys[:2]
    timed = " AND ".join(f"{key} IS NOT NULL" for key in keys) or "true"

    absent = f"user IS NULL AND item IS NULL AND NOT ({timed if keys else 'false'})"
    lacking = f"WHEN user IS NULL THEN 'no user' WHEN item IS NULL THEN 'no item' WHEN NOT ({timed}) THEN 'no time'"
    reason = f"coalesce(reason, CASE WHEN {absent} THEN 'nothing in the columns that are read' {lacking} END)"
    dropped = dict(db.execute(f"SELECT {reason}, count(*) FROM {rows} GROUP BY ALL ORDER BY ALL").fetchall())
    count = dropped.pop(None, 0)
    _refuse_losses(name, reading, count, dropped)

    time = keys[0] if keys else "NULL::BIGINT"
    events = f"FROM {wanted} AND user IS NOT NULL AND item IS NOT NULL AND {timed}"
    if len(keys) > 1:  # the further columns set equal times a nanosecond apart
        time += f" + dense_rank() OVER (PARTITION BY user, {time} ORDER BY {', '.join(keys[1:])}) - 1"
        events += " ORDER BY place"
    kind = "TABLE" if len(keys) > 1 else "VIEW"
    fields = ["user", "item", f"{time} AS time", "file_row_number AS place", *reading.attributes.columns]
    db.execute(f"CREATE {kind} events AS SELECT {', '.join(fields)} {events}")
    names = [column.name for column in order]
    columns = Columns(reading.user, reading.item, f"[{','.join(names)}]" if len(names) > 1 else next(iter(names), None))
    return Events(count, columns, dropped, reading.own_times, next(iter(scales), None), reading.attributes)


def _numbers(db: sql.Database, name: str, column: times.TimeColumn, place: int, rows: str) -> str:
    """SQL for the numbers of a time column that `_copy_rows` wrote. A value that it could not read is refused."""
    unread, wholes, others = sql.one_row(
        db, f"SELECT min(unread{place}), count(whole{place}), count(number{place}) FROM {rows}"
    )
    if unread is not None:
        raise UserError(
            f"{name} has the value {unread!r:.80} in column {column.name}, which does not read as a time like the "
            "others. Mend it, or give the spelling with data.time_format, such as '%d/%m/%Y %H:%M'."
        )
    return (
        f"coalesce(number{place}, whole{place})" if wholes and others else f"{'whole' if wholes else 'number'}{place}"
    )


def _refuse_losses(name: str, reading: _Reading, count: int, dropped: dict[str, int]) -> None:
    """Refuses a log that has no events, or many rows that lack a value in a column which the filter does not read."""
    roles = {"user": [reading.user], "item": [reading.item], "time": [column.name for column in reading.order]}
    checked = [role for role, columns in roles.items() if not count or reading.filtered.isdisjoint(columns)]
    missing = {role: dropped.get(f"no {role}", 0) for role in checked}
    wanted = count + sum(missing.values())
    if not wanted and _FILTERED in dropped:
        raise UserError(f"None of the {sum(dropped.values()):,} rows of {name} meets data.filter.")
    if not wanted:
        raise UserError(f"{name} has no events.")
    if sum(missing.values()) > max(_MOST_MISSING * wanted, min(wanted // 2, 10)):
        reasons = ", ".join(f"{rows:,} have no {role}" for role, rows in missing.items() if rows)
        role = max(missing, key=missing.__getitem__)
        column = roles[role][0] if roles[role][0].isidentifier() else f"`{roles[role][0]}`"
        others = [other for tier in usual(role, reading.names) for other in tier if other not in roles[role]]
        advice = f"Take another column, such as data.{role}={others[0]}" if others else f"Check data.{role}"
        words = "" if role == "time" else " If NA, NULL and the like are real ids, set data.keep_null_words=true."
        raise UserError(
            f"Of the {wanted:,} rows of {name}, {reasons}. {advice}, or leave those rows out with "
            f"data.filter='{column} is not null'.{words}"
        )
