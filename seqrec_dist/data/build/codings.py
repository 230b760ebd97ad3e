"""Decides how a log's types and features are held, from the events that may inform training."""

import re
from dataclasses import dataclass

import pyarrow as pa

from seqrec_dist.core.event_columns import FEATURE, TYPES, WEIGHTS, Coding
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.attributes import Attributes, as_number

MOST_CATEGORIES = 10_000
_QUANTILES, _SAMPLE_EVENTS = 9, 200_000
# Numbers in a column with such a name stand for categories.
_CODE = re.compile(r"(?i:(^|[\W_])(id|code|no|key)|category|type|zip)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class CodedColumns:
    """The `codings` of a dataset's columns, and for those and the weights, SQL over the columns of `events`."""

    codings: dict[str, Coding]
    expressions: dict[str, str]


def code_columns(db: sql.Database, attributes: Attributes, known: int) -> CodedColumns:
    """Reads the view `known`, which has so many events."""
    coded = CodedColumns({}, {WEIGHTS: "coalesce(weight, 1)::FLOAT"} if attributes.weight else {})
    for column, name in attributes.columns.items():
        if column == "weight":
            continue
        key, number = TYPES if column == "type" else FEATURE + name, as_number(column)
        numeric = f"SELECT bool_and({number} IS NOT NULL) FROM known WHERE {column} IS NOT NULL"
        if key != TYPES and not _CODE.search(name) and sql.one_row(db, numeric)[0]:
            coded.codings[key] = Coding(quantiles=_quantiles(db, number, known))
            coded.expressions[key] = f"coalesce({number}, 'nan'::FLOAT)"
        else:
            coded.codings[key], coded.expressions[key] = _categories(db, column)
    return coded


def _quantiles(db: sql.Database, number: str, known: int) -> list[float]:
    sample = f"hash(user::VARCHAR, item::VARCHAR) % {-(-known // _SAMPLE_EVENTS)} = 0"
    shares = [step / (_QUANTILES - 1) for step in range(_QUANTILES)]
    inner, *ends = sql.one_row(
        db, f"SELECT quantile_disc({number}, {shares}) FILTER ({sample}), min({number}), max({number}) FROM known"
    )
    return sorted({*(inner or [])[1:-1], *ends})


def _categories(db: sql.Database, column: str) -> tuple[Coding, str]:
    """The most frequent values first, and SQL for their codes."""
    query = f"SELECT {column} FROM known WHERE {column} IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1"
    values = [value for (value,) in db.execute(f"{query} LIMIT {MOST_CATEGORIES}").fetchall()]
    if not values:
        return Coding([]), "0::SMALLINT"
    db.register("categories", pa.table({"value": values}))
    db.execute(f"CREATE TYPE {column}_values AS ENUM (SELECT value FROM categories)")
    return Coding(values), f"coalesce(enum_code(try_cast({column} AS {column}_values))::INT + 1, 0)::SMALLINT"
