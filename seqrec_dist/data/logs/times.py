"""Reads a column of times: first as numbers that sort like them, and then, by their range, as nanoseconds."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from seqrec_dist.core import dates
from seqrec_dist.data.ids import INEXACT_FROM, NUMBER
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.spellings import parsed, spelled_dates, time_of_day
from seqrec_dist.errors import UserError

# Exports write dates outside these years, such as 0001-01-01, 1900-01-01 and 9999-12-31, in place of none.
_EARLIEST, _LATEST = (dates.microseconds(day) * 1000 for day in ("1900-01-02", "2200-01-01"))
# The Unix seconds from 1985 to 2128. Times in two units lie in two such bands, a factor of 1000 apart.
_BAND = (5 * 10**8, 5 * 10**9)
_UNITS = (10**9, 10**6, 10**3, 1)
# Dates in digits alone, by their length.
_DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# A spreadsheet's numbers for the first days of 1970, 1990 and 2070.
_SERIAL_1970, _SERIALS = 25569, (32874, 62094)
_MOST_PLACEHOLDERS = 3
DAY = 86400 * 10**9  # nanoseconds


@dataclass(frozen=True)
class TimeColumn:
    """A column as `number`, an expression that sorts like its times and is null where one is missing or unreadable.

    kind: whether it holds dates, times of day or plain numbers. unit: the nanoseconds in a unit of the first two.
    whole: like `number` where that is plainly a whole one, and else null. Whole numbers are several times as fast.
    """

    name: str
    number: str
    kind: Literal["date", "clock", "number"]
    unit: int = 1000
    whole: str = "NULL::BIGINT"


@dataclass(frozen=True)
class Scale:
    """How a column's numbers become nanoseconds: by the SQL in `template`. `dated` ones count from 1970."""

    template: str
    dated: bool

    def of(self, number: str) -> str:
        """SQL for the nanoseconds. It is null for a number that only stands in for a missing time."""
        return self.template.format(f"({number})")


def read_column(db: sql.Database, rows: str, column: str, kind: str, pattern: str | None = None) -> TimeColumn:
    """A column of this `kind` of values. Dates in text or digits follow the strptime `pattern`, if there is one."""
    value = sql.name(column)
    if sql.is_date(kind):
        finest = kind.endswith("_NS")
        return TimeColumn(column, f"epoch_{'ns' if finest else 'us'}({value})", "date", 1 if finest else 1000)
    if pattern:
        return _by_pattern(db, column, pattern)
    if sql.is_whole_number(kind):
        return TimeColumn(column, f"try_cast({value} AS BIGINT)", "number")

    text = f"{value}::VARCHAR"
    query = f"SELECT {text} FROM {rows} WHERE {text} != '' AND NOT {sql.is_null_word(text)} LIMIT 100"
    samples = [row[0] for row in db.execute(query).fetchall()]

    def mostly(shape: str) -> bool:
        return 2 * sum(bool(re.fullmatch(shape, sample, re.IGNORECASE)) for sample in samples) >= len(samples)

    if rounded := [sample for sample in samples if re.fullmatch(r"\d[.,]\d{1,5}E\+\d\d", sample)]:
        raise UserError(f"Column {column} has {rounded[0]}, a number that a spreadsheet rounded. Export it as text.")
    if any(re.fullmatch(r"\d{4,},\d+", sample) for sample in samples) and mostly(r"\d+(,\d+)?"):
        return TimeColumn(column, f"try_cast(replace({text}, ',', '.') AS DECIMAL(38, 9))", "number")
    if mostly(NUMBER):
        float32 = kind == "FLOAT" and any(abs(float(sample)) > INEXACT_FROM[32] for sample in samples)
        if float32 or (kind == "VARCHAR" and samples and mostly(r"\d(\.\d{1,7})?e\+(09|1\d)")):
            raise UserError(
                f"Column {column} has times such as {samples[0]} that were stored as float32, which cannot hold Unix "
                "seconds. Export them as whole numbers, or keep file order with data.time=none."
            )
        fraction = " OR ".join(f"contains({value}, '{mark}')" for mark in ".eE")
        whole = f"if({fraction}, NULL, try_cast({value} AS BIGINT))" if kind == "VARCHAR" else TimeColumn.whole
        return TimeColumn(column, f"try_cast({value} AS DECIMAL(38, 9))", "number", whole=whole)
    if mostly(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( [ap]m)?"):
        return TimeColumn(column, time_of_day(text), "clock")
    return TimeColumn(column, spelled_dates(db, rows, column, samples), "date")


def read_one_of_several(db: sql.Database, rows: str, column: str, kind: str, pattern: str | None) -> TimeColumn:
    """Like `read_column`, where the `pattern` may be meant for another column: it applies if it reads a value."""
    if pattern:
        patterned = read_column(db, rows, column, kind, pattern)
        if sql.one_row(db, f"SELECT count({patterned.number}) FROM (FROM {rows} LIMIT 100)")[0]:
            return patterned
    return read_column(db, rows, column, kind)


def _by_pattern(db: sql.Database, column: str, pattern: str) -> TimeColumn:
    number = parsed(f"{sql.name(column)}::VARCHAR", [pattern])
    try:
        with sql.reading(pattern):
            db.execute(f"SELECT {parsed(sql.text(''), [pattern])}")
    except UserError as error:
        raise UserError(f"data.time_format={pattern} is not a strptime pattern like '%d/%m/%Y %H:%M'.") from error
    if re.search(r"%-?[YyGcx]", pattern):
        return TimeColumn(column, number, "date")
    return TimeColumn(column, f"({number} - epoch_us(DATE '1900-01-01'))", "clock")  # strptime's year without one


def find_scale(db: sql.Database, column: TimeColumn, numbers: str) -> Scale:
    """The scale of a column, given a query for its `numbers` under the name `n`. Mixed units are refused."""
    least, most, largest, whole = sql.one_row(
        db, f"SELECT min(n) FILTER (n > 0), max(n), coalesce(max(abs(n)), 0), bool_and(n = round(n)) FROM ({numbers})"
    )
    if column.kind == "clock":
        return Scale(f"{{0}} * {column.unit}", dated=False)
    if column.kind == "date":  # 1970 begins with a placeholder, unless the other dates count from it too
        zero = "{0} != 0 AND " if least and least * column.unit > _BAND[0] * 10**8 else ""
        return _dated("{0}", column.unit, _EARLIEST, zero)
    if least and whole and (pattern := _DIGITS.get(len(digits := str(int(least))))) and digits[:2] in ("19", "20"):
        date = parsed("{0}::BIGINT::VARCHAR", [pattern])
        (fitting,) = sql.one_row(db, f"SELECT avg(({date.format('n')} IS NOT NULL)::INT) FROM ({numbers}) WHERE n > 0")
        if fitting > 0.99:
            return _dated(date, 1000, 1)
    if least and least >= _SERIALS[0] and most <= _SERIALS[1]:
        return _dated(f"round(({{0}} - {_SERIAL_1970}) * 86400000)", 10**6, 1)
    if least and (unit := _epoch_unit(db, column.name, numbers, least, most)):
        return _dated("{0}", unit, 1)
    return Scale(f"({{0}} * {_coarsest_unit(float(largest))})::BIGINT", dated=False)


def _dated(number: str, unit: int, earliest: int, condition: str = "") -> Scale:
    within = f"{number} BETWEEN {-(-earliest // unit)} AND {_LATEST // unit}"
    return Scale(f"if({condition}{within}, ({number} * {unit})::BIGINT, NULL)", dated=True)


def _epoch_unit(db: sql.Database, column: str, numbers: str, least: Decimal, most: Decimal) -> int | None:
    """The unit of numbers that are Unix times, but for a few values that stand in for missing ones."""
    bands = {unit: [bound * 10**9 // unit for bound in _BAND] for unit in _UNITS}
    fitting = [unit for unit, (low, high) in bands.items() if low <= least and most <= high]
    if fitting or most < _BAND[0]:
        return next(iter(fitting), None)
    within = [f"n BETWEEN {low} AND {high}" for low, high in bands.values()]
    examples = ", ".join(f"min(n) FILTER ({band})::BIGINT" for band in within)
    others, *found = sql.one_row(
        db, f"SELECT approx_count_distinct(n) FILTER (NOT ({' OR '.join(within)})), {examples} FROM ({numbers})"
    )
    if others > _MOST_PLACEHOLDERS:
        return None
    units = {unit: str(example) for unit, example in zip(bands, found, strict=True) if example}
    if len(units) > 1:
        raise UserError(
            f"Column {column} mixes units of time, as in {' and '.join(units.values())}. Convert them to one."
        )
    # Numbers that climb into a band from below are offsets.
    return next((unit for unit in units if least >= bands[unit][0]), None)


def _coarsest_unit(largest: float) -> int:
    """Of seconds and their thousandths, the coarsest unit in which this many stay before the year 2262."""
    return next((unit for unit in _UNITS if largest * unit < 9.2e18), 1)


def as_timestamp(epoch: str) -> str:
    """SQL for Unix times in any unit as timestamps."""
    cases = (f"WHEN abs({epoch}) < {9 * 10**18 // unit} THEN {epoch}::BIGINT * {unit}" for unit in _UNITS)
    return f"make_timestamp_ns(CASE {' '.join(cases)} END)"


def readings_of_time(db: sql.Database, key: str, text: str, scale: Scale) -> list[int]:
    """The nanoseconds that an ISO date may mean, or a number: on the log's scale, else as an epoch of its own."""
    if re.fullmatch(NUMBER, text):
        number = Decimal(text)
        (scaled,) = sql.one_row(db, f"SELECT try({scale.of(f'{sql.text(text)}::DECIMAL(38, 9)')})")
        return [*([] if scaled is None else [scaled]), int(number * _coarsest_unit(abs(float(number))))]
    try:
        return [dates.microseconds(text) * 1000]
    except ValueError as error:
        raise UserError(
            f"{key}={text} is neither a number nor a date like 2024-06-01 or 2024-06-01T12:00, nor counts back from "
            "the end like -7d, -12h or -10%."
        ) from error


def show_time(nanoseconds: int) -> str:
    return f"{nanoseconds // 10**9} ({dates.iso_date(nanoseconds // 1000)})"
