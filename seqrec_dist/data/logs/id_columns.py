"""Reads a column of ids by the rule in `core.id_text`."""

from seqrec_dist.core.id_text import WITH_DECIMALS
from seqrec_dist.data.ids import INEXACT_FROM
from seqrec_dist.data.logs import sql
from seqrec_dist.errors import UserError

_FLOATS = {"FLOAT": 32, "DOUBLE": 64}
# A float as text. A spreadsheet keeps only some digits of a long number, and writes it with a capital E.
_FLOAT_TEXT, _SPREADSHEET = r"-?\d+\.0+|-?\d\.\d+e\+?\d\d", r"-?\d[.,]\d+E\+\d\d"


def id_expression(db: sql.Database, rows: str, column: str, kind: str, keep_null_words: bool) -> str:
    """SQL for the column's ids, or null where one is missing. Ids that were rounded are refused: they would merge."""
    value = sql.name(column)
    as_json = f"""SELECT bool_or(v LIKE '{{"%":%}}') FROM (SELECT {value} AS v FROM {rows} LIMIT 1000)"""
    if sql.is_list(kind) or kind.startswith(("MAP", "JSON")) or (kind == "VARCHAR" and sql.one_row(db, as_json)[0]):
        raise UserError(f"Column {column} holds lists or records, which cannot be ids.")
    rounded = sql.refusal(
        sql.text(f"column {column} has "),
        value,
        sql.text(", a number that a spreadsheet rounded or a float too large to be exact. Export the ids as text."),
    )
    if kind in _FLOATS:
        value = f"CASE WHEN isnan({value}) THEN NULL WHEN abs({value}) < {INEXACT_FROM[_FLOATS[kind]]} THEN {value} "
        value += f"WHEN {sql.name(column)} IS NOT NULL THEN {rounded} END"
    if kind in _FLOATS or kind == "HUGEINT":  # the second is for JSON numbers of both signs; Parquet has no such type
        (fits,) = sql.one_row(
            db,
            f"SELECT bool_and(coalesce(try_cast(v AS BIGINT) = v, v IS NULL)) FROM (SELECT {value} AS v FROM {rows})",
        )
        if fits:
            return f"({value})::BIGINT"
    elif sql.is_whole_number(kind) or kind == "BLOB":
        return value

    text = f"({value})::VARCHAR"
    too_large = f"{text} SIMILAR TO '{_FLOAT_TEXT}' AND abs(try_cast({text} AS DOUBLE)) >= {INEXACT_FROM[64]}"
    whole = f"regexp_replace({text}, '{WITH_DECIMALS}', '\\1')"
    return f"""CASE
        WHEN contains({text}, '.') OR contains({text}, '+') THEN
            if(({too_large}) OR {text} SIMILAR TO '{_SPREADSHEET}', {rounded}, {whole})
        WHEN {text} != '' {"" if keep_null_words else f"AND NOT {sql.is_null_word(text)}"} THEN {text}
    END"""
