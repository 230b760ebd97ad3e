"""Decides how a log's types and features are held, from the events that may inform training."""

import re
from dataclasses import dataclass

import pyarrow as pa

from seqrec_dist.core.event_columns import FEATURE, TYPES, WEIGHTS, Coding
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.attributes import Attributes, as_category
from seqrec_dist.data.logs.columns import named
from seqrec_dist.data.settings import CATEGORY, DataSettings
from seqrec_dist.errors import UserError

MOST_CATEGORIES = 10_000
_QUANTILES, _SAMPLE_EVENTS = 9, 200_000
# Numbers in a column with such a name stand for categories.
_CODE = re.compile(r"(?i:(^|[\W_])(id|code|no|key)|category|type|zip)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class CodedColumns:
    """The `codings` of a dataset's columns, and for those and the weights, SQL over the columns of `events`."""

    codings: dict[str, Coding]
    expressions: dict[str, str]


def code_columns(db: sql.Database, attributes: Attributes, settings: DataSettings, known: int) -> CodedColumns:
    """Reads the view `known`, which has so many events."""
    coded = CodedColumns({}, {})
    marked = (given.removesuffix(CATEGORY) for given in settings.event_features if given.endswith(CATEGORY))
    categories = {name for given in marked for name in named(given, attributes.features)}
    for column, name in attributes.columns.items():
        key = TYPES if column == "type" else FEATURE + name
        if column == "weight":
            coded.expressions[WEIGHTS] = _weights(db, name)
        elif (
            key != TYPES
            and name not in categories
            and not _CODE.search(name)
            and (number := _numbers(db, column, name))
        ):
            coded.codings[key] = Coding(quantiles=_quantiles(db, number, known))
            coded.expressions[key] = f"coalesce({number}, 'nan'::FLOAT)"
        else:
            coded.codings[key], coded.expressions[key] = _categories(db, column)
    return coded


def _weights(db: sql.Database, name: str) -> str:
    number, _, unread = _as_numbers(db, "weight", "events")
    if unread := unread or sql.one_row(db, f"SELECT min(weight) FROM events WHERE {number} < 0")[0]:
        raise UserError(f"Column {name} has {unread!r:.80}, which is no weight. data.weight takes numbers from 0 on.")
    return f"coalesce({number}, 1)::FLOAT"


def _numbers(db: sql.Database, column: str, name: str) -> str | None:
    """SQL for a feature's numbers, or None if it holds categories. A few words among numbers could mean either."""
    number, share, unread = _as_numbers(db, column, "known")
    if unread is not None and share > 0.5:
        raise UserError(
            f"Column {name} holds mostly numbers, but also {unread!r:.80}. Mend or empty such cells, or to read "
            f"categories write {name}{CATEGORY} in data.event_features."
        )
    return number if share == 1 else None


def _as_numbers(db: sql.Database, column: str, rows: str) -> tuple[str, float, str | None]:
    """SQL for a column's numbers with a decimal point, or a decimal comma if that reads more of them.

    Also returns the share of its values that this reads, and one that it does not.
    """
    readings = []
    for decimal, grouping in ((".", ","), (",", ".")):
        marks = f"[{grouping} '\u00a0\u202f]"
        grouped = sql.text(rf"[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d+)?")
        text = f"if({column} SIMILAR TO {grouped}, regexp_replace({column}, {sql.text(marks)}, '', 'g'), {column})"
        number = f"try_cast(translate({text}, '{decimal}{grouping}', '.?') AS DOUBLE)"
        number = f"if(abs({number}) < 3e38, {number}, NULL)::FLOAT"
        found = f"SELECT avg(({number} IS NOT NULL)::INT), min({column}) FILTER ({number} IS NULL)"
        share, unread = sql.one_row(db, f"{found} FROM {rows} WHERE {column} IS NOT NULL")
        readings.append((number, share or 0, unread))
        if unread is None:
            break
    return max(readings, key=lambda reading: reading[1])


def _quantiles(db: sql.Database, number: str, known: int) -> list[float]:
    sample = f"hash(user::VARCHAR, item::VARCHAR) % {-(-known // _SAMPLE_EVENTS)} = 0"
    shares = [step / (_QUANTILES - 1) for step in range(_QUANTILES)]
    inner, *ends = sql.one_row(
        db, f"SELECT quantile_disc({number}, {shares}) FILTER ({sample}), min({number}), max({number}) FROM known"
    )
    return sorted({*(inner or [])[1:-1], *ends})


def _categories(db: sql.Database, column: str) -> tuple[Coding, str]:
    """The most frequent values first, and SQL for their codes."""
    text = as_category(column)
    query = f"SELECT {text} FROM known WHERE {column} IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1"
    values = [value for (value,) in db.execute(f"{query} LIMIT {MOST_CATEGORIES}").fetchall()]
    if not values:
        return Coding([]), "0::SMALLINT"
    db.register("categories", pa.table({"value": values}))
    db.execute(f"CREATE TYPE {column}_values AS ENUM (SELECT value FROM categories)")
    return Coding(values), f"coalesce(enum_code(try_cast({text} AS {column}_values))::INT + 1, 0)::SMALLINT"
