"""Chooses the columns that order a user's events, by their names and their content. Where that is unclear, it asks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seqrec_dist.data.logs import sql, times
from seqrec_dist.data.logs.columns import leaf, named, the_column, usual
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_TIME_LIKE = re.compile(
    r"time|(?<!candi)date|stamp|epoch|when|created|clock|hour|[\W_]at$|(^|[\W_])(ts|dt|day|t)($|[\W_])", re.IGNORECASE
)
_STEP_LIKE = re.compile(r"(^|[\W_])(position|pos|step|seq|sequence|order|offset)([\W_]?(no|num|number))?$", re.I)
_DURATION = re.compile(
    r"duration|dwell|watch_?time|play_?time|read_?time|run_?time|stay|spent|elapsed|hours", re.IGNORECASE
)
# What a date, or a Unix time in seconds or finer, looks like.
_DATED = r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/.]\d\d?[-/.]\d{2,4}([ T,].*)?|1\d{9}(\d{3}){0,3}(\.\d+)?|9\d{8}"
_PARTS_OF_A_DATE = ("year", "month", "day", "hour", "minute", "second")
_SAMPLE_ROWS = 100_000
# Two columns agree unless they put more than this share of a user's neighbouring events the other way round.
_MOST_SWAPPED = 0.01


@dataclass(frozen=True)
class _Candidate:
    """A column of the sample. `value` is SQL for its nanoseconds, and `distinct` counts those of each user."""

    name: str
    value: str
    kind: str
    distinct: int
    whole_days: bool


def named_time_columns(log: str, names: Sequence[str], given: str) -> list[str]:
    """The columns that data.time names: one, or a list."""
    if given.casefold() == "none":
        return []
    listed = [given] if given in names else [name.strip(" \"'") for name in given.strip("[]").split(",")]
    return [the_column(log, "time", named(name, names), names, name) for name in listed]


def time_like(names: Sequence[str]) -> list[str]:
    """The columns whose names suggest a time."""
    return [name for name in names if _TIME_LIKE.search(leaf(name)) and not _DURATION.search(name)]


def choose_order(db: sql.Database, log: str, rows: str, user: str, item: str, settings: DataSettings) -> list[str]:
    """The columns of `rows` that order a user's events, the most important first. There are none for file order."""
    kinds = sql.kinds_of(db, rows)
    columns = None if settings.time is None else named_time_columns(log, list(kinds), settings.time)
    if columns is not None and len(columns) != 1:
        return columns
    others = {name: kind for name, kind in kinds.items() if name not in (user, item)}
    chooser = _Chooser(db, log, rows, user, others, settings.time_format)
    return chooser.choose() if columns is None else chooser.with_its_date(columns[0])


def _is_attribute(name: str) -> bool:
    """Whether a nested field, such as `product.created_at`, describes the user or the item and not the event."""
    record = name.removesuffix(leaf(name)).rstrip(".")
    return bool(record and (usual("user", [record]) or usual("item", [record])))


class _Chooser:
    """Compares the columns that may hold times, on the log's first rows. `kinds` has the types of those to consider."""

    def __init__(
        self, db: sql.Database, log: str, rows: str, user: str, kinds: Mapping[str, str], pattern: str | None
    ) -> None:
        self._db = db
        self._log = log
        self._rows = rows
        self._user = sql.name(user)
        self._kinds = kinds
        self._pattern = pattern
        self._usual = [name for tier in usual("time", list(kinds)) for name in tier if not _is_attribute(name)]
        self._steps = [name for name in kinds if _STEP_LIKE.search(name)]
        checks = [f"bool_and({sql.name(name)}::VARCHAR SIMILAR TO {sql.text(_DATED)})" for name in kinds]
        verdicts = sql.one_row(db, f"SELECT {', '.join([*checks, 'count(*)'])} FROM (FROM {rows} LIMIT 100)")
        by_content = [name for name, dated in zip(kinds, verdicts, strict=False) if dated]
        self._suspects = list(dict.fromkeys([*self._usual, *by_content, *time_like(list(kinds))]))
        self._read: dict[str, _Candidate | UserError | None] = {}

    def choose(self) -> list[str]:
        if not self._usual:
            return self._file_order()
        if len({*self._suspects, *self._steps}) == 1:
            return self._usual
        found = self._candidates(self._usual)
        dates = [candidate for candidate in found if candidate.kind == "date"]
        # A column that cannot be read as it stands may still be the right one, unless a better name has dates.
        self._refuse_unread(self._usual[: self._usual.index(dates[0].name)] if dates else self._usual)
        if not dates and (clocks := [candidate for candidate in found if candidate.kind == "clock"]):
            return self.with_its_date(clocks[0].name)
        if not found:
            return self._usual[:1]  # reading it tells what is wrong with it
        best = max(dates or found, key=lambda candidate: candidate.distinct)
        for rival in dates or found + self._dates():
            if rival is not best and self._disagree(best.value, rival.value):
                raise UserError(
                    f"In {self._log}, {best.name} and {rival.name} put a user's events in different orders. Name the "
                    f"one that tells when an event happened: data.time={best.name} or data.time={rival.name}."
                )
        return self._within_days(best) if best.whole_days else [best.name]

    def with_its_date(self, name: str) -> list[str]:
        """The column, and before it the log's date if it is a time of day, which alone would mix the days."""
        others = [other for other in self._suspects if other != name]
        if not others or name not in self._kinds or self._column(self._rows, name).kind != "clock":
            return [name]
        if not (dates := [date.name for date in sorted(self._dates(), key=lambda date: not date.whole_days)]):
            self._refuse_unread(others)
        if len(dates) > 1 and dates[0] not in self._usual:
            raise UserError(
                f"In {self._log}, {name} is a time of day, and {' or '.join(dates)} may be its date. "
                f"Name both, as in data.time=[{dates[0]},{name}]."
            )
        return [*dates[:1], name]

    def _file_order(self) -> list[str]:
        """Falling back to file order beside a column that knows better would scramble histories in silence."""
        steps = [step.name for step in self._candidates(self._steps) if self._disagree("rowid", step.value)]
        parts = [name for part in _PARTS_OF_A_DATE for name in named(part, list(self._kinds))]
        if suspects := list(dict.fromkeys(self._suspects + steps)):
            suspects = [f"[{','.join(parts)}]"] if len(parts) >= 3 and set(suspects) <= set(parts) else suspects
            raise UserError(
                f"{self._log} has no column with a usual name for the time, but {' or '.join(suspects)} may be one. "
                "Name the one that tells when an event happened with data.time=COLUMN, or several with "
                "data.time=[DATE,CLOCK], or keep file order with data.time=none."
            )
        return []

    def _within_days(self, day: _Candidate) -> list[str]:
        """The day, with its clock if it has one. Any other column that may order a day's events is asked about."""
        others = self._candidates([name for name in (*self._suspects, *self._steps) if name != day.name])
        if len(clocks := [other.name for other in others if other.kind == "clock"]) == 1:
            return [day.name, *clocks]
        for other in others:
            finer = other.kind != "date" or not (other.whole_days or self._disagree(day.value, other.value))
            groups = f"SELECT count(DISTINCT {other.value}) AS n FROM sample GROUP BY {self._user}, {day.value}"
            if finer and sql.one_row(self._db, f"SELECT max(n) > 1 FROM ({groups})")[0]:
                both = other.name if other.kind == "date" else f"[{day.name},{other.name}]"
                raise UserError(
                    f"In {self._log}, {day.name} gives only the day. If {other.name} orders the events within a day, "
                    f"set data.time={both}. If it is a duration or something else, set data.time={day.name}."
                )
        return [day.name]

    def _disagree(self, first: str, second: str) -> bool:
        step = f"{second} < lag({second}) OVER (PARTITION BY {self._user} ORDER BY {first}, {second})"
        steps = f"SELECT {step} AS back FROM sample WHERE {first} IS NOT NULL AND {second} IS NOT NULL"
        return bool((sql.one_row(self._db, f"SELECT avg(back::INT) FROM ({steps})")[0] or 0) > _MOST_SWAPPED)

    def _dates(self) -> list[_Candidate]:
        return [candidate for candidate in self._candidates(self._suspects) if candidate.kind == "date"]

    def _refuse_unread(self, names: list[str]) -> None:
        for name in names:
            if isinstance(error := self._read[name], UserError):
                raise error

    def _candidates(self, names: list[str]) -> list[_Candidate]:
        """Those of the columns that read as times or numbers."""
        if names and not self._read:
            wanted = dict.fromkeys([self._user, *map(sql.name, (*self._suspects, *self._steps))])
            query = f"SELECT {', '.join(wanted)} FROM {self._rows} LIMIT {_SAMPLE_ROWS}"
            self._db.execute(f"CREATE OR REPLACE TEMP TABLE sample AS {query}")
        for name in names:
            if name not in self._read:
                try:
                    self._read[name] = self._candidate(name)
                except UserError as error:
                    self._read[name] = error
        return [found for name in dict.fromkeys(names) if isinstance(found := self._read[name], _Candidate)]

    def _candidate(self, name: str) -> _Candidate | None:
        try:
            column = self._column("sample", name)
        except UserError:  # later rows may tell the day from the month
            column = self._column(self._rows, name)
        scale = times.find_scale(self._db, column, f"SELECT {column.number} AS n FROM sample")
        value = f"({scale.of(column.number)})"
        pairs = f"count(DISTINCT ({self._user}, {value})) FILTER ({value} IS NOT NULL)"
        query = f"SELECT {pairs}, count(DISTINCT {value} % {times.DAY}) FROM sample"
        distinct, times_of_day = sql.one_row(self._db, query)
        kind = "date" if scale.dated else column.kind
        return _Candidate(name, value, kind, distinct, scale.dated and times_of_day == 1) if distinct else None

    def _column(self, rows: str, name: str) -> times.TimeColumn:
        return times.read_one_of_several(self._db, rows, name, self._kinds[name], self._pattern)
