"""Reads dates and times of day that are written as text."""

from seqrec_dist.data.logs import sql
from seqrec_dist.errors import UserError

_NUMERIC_DAYS = [mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
# A time of day may follow each of these, or stands in its braces.
_DAYS = [
    *_NUMERIC_DAYS,
    *(day.replace("%Y", "%y") for day in _NUMERIC_DAYS),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y%m%d", "%m %d, %Y", "%d-%b-%y", "%d/%b/%Y"),
    *(day.replace("%b", month) for month in ("%b", "%B") for day in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")),
    *("%a, %d %b %Y", "%A, %B %d, %Y", "%a %b %d {} %Y"),
]
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p")
_ZONED_CLOCKS = ("%H:%M:%S%z", "%H:%M:%S %z", "%H:%M:%S %Z")
# Hours from UTC. DuckDB knows few of these names, and takes some for a region, whose hours change with the season.
_ZONES = {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4}
_ZONES |= {"BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}


def parsed(value: str, patterns: list[str]) -> str:
    """SQL for the microseconds since 1970 of a text in one of these strptime patterns, or else null."""
    return f"epoch_us(try_strptime({value}, [{', '.join(map(sql.text, patterns))}]))"


def time_of_day(value: str) -> str:
    """SQL for the microseconds since midnight of a text such as 9:05 PM, or else null."""
    return f"({parsed(value, list(_CLOCKS))} - epoch_us(DATE '1900-01-01'))"


def spelled_dates(db: sql.Database, rows: str, column: str, samples: list[str]) -> str:
    """SQL for a text column's dates, as `parsed` gives them: ISO, and the spelling that reads the most of the others.

    All `rows` decide between day first and month first.
    """
    value = given = f"{sql.name(column)}::VARCHAR"
    if any(f" {zone}" in sample for sample in samples for zone in _ZONES):
        for zone, hours in _ZONES.items():
            value = f"replace({value}, ' {zone}', '{hours:+03d}:00')"
    # Left to itself, the cast would take 01/02/03 for the year 1.
    iso = f"if(regexp_matches({given}, '^\\d{{4}}[-/]'), epoch_us(try_cast({value} AS TIMESTAMPTZ)), NULL)"
    others = f"SELECT DISTINCT {value} AS d FROM {rows} WHERE NOT {sql.is_null_word(given)} AND {iso} IS NULL"
    if not sql.one_row(db, f"CREATE OR REPLACE TEMP TABLE dates AS {others}")[0]:
        return iso
    some = _read_counts(db, _DAYS, "(FROM dates LIMIT 1000)")
    days = [day for day, count in zip(_DAYS, some, strict=True) if count]
    if not days:
        return iso
    read = _read_counts(db, days, "dates")
    best, *rivals = [day for day, count in zip(days, read, strict=True) if count == max(read)]
    for rival in rivals:
        (example,) = sql.one_row(db, f"SELECT min(d) FROM dates WHERE {_reading(best, 'd')} != {_reading(rival, 'd')}")
        if example:
            clock = {0: "", 1: " %H:%M"}.get(example.count(":"), " %H:%M:%S")
            clock = clock.replace("%H", "%I") + " %p" if example.upper().endswith("M") else clock
            raise UserError(
                f"The dates in column {column}, such as {example}, can be read day first or month first. "
                f"Set data.time_format='{best}{clock}' or data.time_format='{rival}{clock}'."
            )
    return f"coalesce({iso}, {_reading(best, value)})"


def _read_counts(db: sql.Database, days: list[str], table: str) -> tuple[int, ...]:
    counts = (f"count({_reading(day, 'd')})" for day in days)
    return sql.one_row(db, f"SELECT {', '.join(counts)} FROM {table}")


def _reading(day: str, value: str) -> str:
    clocks = (*_CLOCKS, *_ZONED_CLOCKS)
    followed = [day, *(f"{day}{gap}{clock}" for gap in (" ", ", ", "T", ":") for clock in clocks)]
    date = parsed(value, [day.format(clock) for clock in clocks] if "{}" in day else followed)
    # %Y also reads two digits, as a year of the first century.
    return f"if({date} > epoch_us(DATE '1000-01-01'), {date}, NULL)"
