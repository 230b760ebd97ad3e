"""Reads times, as numbers of any unit or as dates in the usual spellings."""

import re
from decimal import Decimal

from seqrec_dist.core import dates
from seqrec_dist.data.logs import sql
from seqrec_dist.errors import UserError

# What a date or an epoch number in seconds or finer looks like.
TIME_PATTERN = r"\d{4}[-/.]\d\d?[-/.]\d\d?.*|\d\d?[-/.]\d\d?[-/.]\d{2,4}([ T,].*)?|1\d{9}(\d{3}){0,3}(\.\d+)?|9\d{8}"
_MISSING = "('na', 'n/a', 'nan', 'nat', 'null', 'none', '\\n')"
_NUMERIC_DAYS = [mark.join(order) for mark in "/.-" for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
_DAYS = [
    *_NUMERIC_DAYS,
    *(day.replace("%Y", "%y") for day in _NUMERIC_DAYS),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%m %d, %Y", "%d-%b-%y"),
    *(day.replace("%b", month) for month in ("%b", "%B") for day in ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")),
    "%a, %d %b %Y",
]
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%z", "%H:%M:%S %z", "%H:%M:%S %Z")


def time_expression(db: sql.Database, log: str, column: str, kind: str, pattern: str | None) -> str:
    """SQL for the column as a number that sorts like the time; null where it is missing or unreadable."""
    value = sql.name(column)
    if kind.startswith("TIMESTAMP") or kind == "DATE":
        return f"epoch_ns({value})" if kind == "TIMESTAMP_NS" else f"epoch_us({value})"
    if kind.endswith(("INT", "INTEGER")) and not pattern:
        return f"try_cast({value} AS BIGINT)"
    number = f"try_cast({value} AS DECIMAL(38, 9))"
    if kind != "VARCHAR" and not pattern:
        return number

    value = f"{value}::VARCHAR"
    if pattern:
        return _parsed(value, [pattern])
    samples = [row[0] for row in db.execute(f"SELECT {value} FROM {log} WHERE {present(value)} LIMIT 100").fetchall()]
    if 2 * sum(bool(re.fullmatch(r"[-+]?[\d.]+(e\+?\d+)?", s, re.I)) and s.count(".") < 2 for s in samples) >= len(
        samples
    ):
        return number
    # Left to itself, the cast would take 01/02/03 for the year 1.
    iso = f"if(regexp_matches({value}, '^\\d{{4}}[-/]'), epoch_us(try_cast({value} AS TIMESTAMPTZ)), NULL)"
    return _with_spelled_dates(db, log, column, value, iso)


def present(value: str) -> str:
    return f"lower({value}::VARCHAR) NOT IN {_MISSING}"


def _parsed(value: str, patterns: list[str]) -> str:
    return f"epoch_us(try_strptime({value}, [{', '.join(map(sql.text, patterns))}]))"


def _with_spelled_dates(db: sql.Database, log: str, column: str, value: str, iso: str) -> str:
    """Adds the spelling that reads the most of what is not ISO. The whole log decides between day and month first."""
    db.execute(
        f"CREATE TEMP TABLE dates AS SELECT DISTINCT {value} AS d FROM {log} WHERE {present(value)} AND {iso} IS NULL"
    )
    sample = "(SELECT d FROM dates LIMIT 1000)"

    def readings(day: str) -> str:
        # %Y also reads two digits, as a year of the first century.
        patterns = [day, *(f"{day}{gap}{clock}" for gap in (" ", ", ", "T") for clock in _CLOCKS)]
        return f"if({_parsed('{0}', patterns)} > epoch_us(DATE '1000-01-01'), {_parsed('{0}', patterns)}, NULL)"

    def read_counts(days: list[str], table: str) -> tuple[int, ...]:
        return sql.one_row(
            db, f"SELECT {', '.join(f'''count({readings(day).format('d')})''' for day in days)} FROM {table}"
        )

    if not sql.one_row(db, "SELECT count(*) FROM dates")[0]:
        return iso
    days = [day for day, count in zip(_DAYS, read_counts(_DAYS, sample), strict=True) if count]
    if not days:
        return iso
    counts = read_counts(days, "dates")
    best, *rivals = [day for day, count in zip(days, counts, strict=True) if count == max(counts)]
    for rival in rivals:
        differs = f"{readings(best).format('d')} != {readings(rival).format('d')}"
        (example,) = sql.one_row(db, f"SELECT min(d) FROM dates WHERE {differs}")
        if example:
            clock = {0: "", 1: " %H:%M"}.get(example.count(":"), " %H:%M:%S")
            raise UserError(
                f"The dates in column {column}, such as {example}, can be read day first or month first. "
                f"Set data.time_format='{best}{clock}' or data.time_format='{rival}{clock}'."
            )
    return f"coalesce({iso}, {readings(best).format(value)})"


def nanoseconds_per_unit(largest: float) -> int:
    """The unit of a log's numeric times.

    Epoch numbers may count seconds, or thousandths of them: the coarsest unit that stays before the year 2262.
    """
    return next((scale for scale in (10**9, 10**6, 10**3) if largest * scale < 9.2e18), 1)


def refuse_mixed_units(db: sql.Database, rows: str, column: str | None) -> None:
    """Refuses times in two units.

    Two groups of times, a factor of 1000 apart and each from 1985 to 2128 in its unit, are not on one scale.
    """
    bands = [f"time BETWEEN {5 * 10**8 * 1000**finer} AND {5 * 10**9 * 1000**finer}" for finer in range(4)]
    examples = ", ".join(f"min(time) FILTER ({band})::BIGINT" for band in bands)
    others, *found = sql.one_row(db, f"SELECT count(*) FILTER (NOT ({' OR '.join(bands)})), {examples} FROM {rows}")
    if not others and len(found := [str(example) for example in found if example]) > 1:
        raise UserError(f"Column {column} mixes units of time, as in {' and '.join(found)}. Convert them to one.")


def readings_of_time(text: str, unit: int) -> list[int]:
    """The nanoseconds that an ISO date may mean, or a number: in the log's `unit`, else as an epoch of its own."""
    if re.fullmatch(r"[-+]?\d+(\.\d*)?(e\+?\d{1,2})?", text, re.IGNORECASE):
        number = Decimal(text)
        return [int(number * unit), int(number * nanoseconds_per_unit(abs(float(number))))]
    try:
        return [dates.microseconds(text) * 1000]
    except ValueError as error:
        raise UserError(
            f"data.cut={text} is neither a number nor a date like 2024-06-01 or 2024-06-01T12:00."
        ) from error


def show_time(nanoseconds: int, unit: int) -> str:
    return f"{nanoseconds // unit} ({dates.iso_date(nanoseconds // 1000)})"
