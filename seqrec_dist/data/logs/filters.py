"""Turns `data.filter` or `where` into SQL. A grammar of comparisons parses it, and each value is quoted anew."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from seqrec_dist.core import dates
from seqrec_dist.data.ids import NUMBER
from seqrec_dist.data.logs import sql, times
from seqrec_dist.data.logs.columns import named
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

if TYPE_CHECKING:
    from lark import Lark, Token, Tree

# A word is a value even without quotes, since shells remove them.
_GRAMMAR = r"""
    ?any: all (("or"i | "||" | "|") all)*
    ?all: part (("and"i | "&&" | "&") part)*
    ?part: "not"i part -> negation | "(" any ")" | test
    ?test: _term -> truth
        | _term COMPARISON _term -> comparison
        | _term [NOT] "in"i ("(" _terms ")" | "[" _terms "]") -> among
        | _term [NOT] "between"i _term "and"i _term -> between
        | _term [NOT] (LIKE | ILIKE) _term -> like
        | _term "is"i [NOT] WORD -> state
    _terms: _term ("," _term)*
    _term: WORD | TEXT | QUOTED | NAME
    NOT: "not"i
    LIKE: "like"i
    ILIKE: "ilike"i
    COMPARISON: /[<>=!]=|<>|[<>=]/
    WORD: /[\w.:%+-]+/
    TEXT: /'(?:[^']|'')*'/
    QUOTED: /"[^"]*"/
    NAME: /`[^`]*`/
    %ignore /\s+/
"""
MOST_NESTED = 50
_NUMBER = re.compile(NUMBER)
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}


@cache
def _parser() -> "Lark":
    from lark import Lark  # imported here, so that a log without a filter does not wait for it

    return Lark(_GRAMMAR, start="any", parser="lalr", lexer="basic")


@dataclass(frozen=True)
class _Test:
    """One comparison of a `column` with `values`. `operator` is SQL's, such as <=, IN or IS NULL."""

    column: str
    operator: str
    values: list["Token"]
    negated: bool


class Filter:
    def __init__(self, text: str, key: str = "data.filter") -> None:
        from lark import UnexpectedInput

        self._key = key
        self._said = f"{key}={text:.200}"
        try:
            self._tree = _parser().parse(text)
        except UnexpectedInput as error:
            ended = getattr(getattr(error, "token", None), "type", "") == "$END"
            where = ": it ends too early" if ended else f" from {text[error.pos_in_stream :]!r:.40} on"
            raise UserError(
                f"Cannot read {self._said}{where}. Write comparisons such as rating >= 4 and type = 'buy', "
                "with brackets that match."
            ) from error

    def columns(self, names: Sequence[str]) -> set[str]:
        """The columns that it reads."""
        return {self._test(tree, names).column for tree in self._tests(self._tree)}

    def condition(self, db: sql.Database, rows: str, kinds: Mapping[str, str], settings: DataSettings) -> str:
        """SQL for the condition on `rows`, whose columns have these `kinds`."""
        columns = {
            name: _Column(db, rows, name, kinds[name], settings, self._key) for name in self.columns(list(kinds))
        }

        def of(tree: "Tree[Any]") -> str:
            if tree.data == "negation":
                return f"NOT {of(tree.children[0])}"
            if tree.data in ("any", "all"):
                return f"({(' OR ' if tree.data == 'any' else ' AND ').join(map(of, tree.children))})"
            test = self._test(tree, list(kinds))
            return f"{'NOT ' * test.negated}({columns[test.column].meets(test.operator, test.values)})"

        return of(self._tree)

    def _tests(self, tree: "Tree[Any]", depth: int = 0) -> Iterator["Tree[Any]"]:
        if depth > MOST_NESTED:
            raise UserError(f"{self._said} is nested more than {MOST_NESTED} deep, which is the limit.")
        if tree.data not in ("any", "all", "negation"):
            yield tree
            return
        for child in tree.children:
            yield from self._tests(child, depth + 1)

    def _test(self, tree: "Tree[Any]", names: Sequence[str]) -> _Test:
        children: list[Any] = tree.children
        subject, *rest = children
        negated = tree.data not in ("truth", "comparison") and rest.pop(0) is not None
        operator = {"truth": "IS TRUE", "among": "IN", "between": "BETWEEN"}.get(tree.data) or rest.pop(0).upper()
        if tree.data == "state":
            if operator not in ("NULL", "TRUE", "FALSE"):
                raise UserError(f"In {self._said}, `is` must be followed by null, true or false. Compare with =.")
            operator = f"IS {operator}"
        if tree.data == "comparison":
            operator = {"==": "=", "<>": "!="}.get(operator, operator)
            is_value = subject.type == "TEXT" or (_NUMBER.fullmatch(subject) and not _NUMBER.fullmatch(rest[0]))
            if is_value and rest[0].type != "TEXT" and named(_unquoted(rest[0]), names):  # as in 4 <= rating
                subject, rest, operator = rest[0], [subject], _MIRRORED.get(operator, operator)
        if len(found := named(_unquoted(subject), names)) != 1:
            listing = ", ".join(names)
            raise UserError(f"{self._said} names {subject}, which is not a column. The columns are: {listing}.")
        for value in rest:
            if value.type == "NAME" or (value in names and not _NUMBER.fullmatch(value)):
                raise UserError(f"{self._said} compares two columns. If {value} is a value, put it in quotes.")
        return _Test(found[0], operator, rest, negated)


class _Column:
    """A column that is compared as what the value is: a number, a date, true or false, or text."""

    def __init__(self, db: sql.Database, rows: str, name: str, kind: str, settings: DataSettings, key: str) -> None:
        self._key = key
        self._db = db
        self._rows = rows
        self._name = name
        self._kind = kind
        self._settings = settings
        self._value = sql.name(name)
        self._text = f"{self._value}::VARCHAR"

    def meets(self, operator: str, values: list["Token"]) -> str:
        """SQL for whether the column stands to the values as the operator says."""
        if operator == "IS NULL":
            words = "false" if self._settings.keep_null_words else sql.is_null_word(self._text)
            return f"{self._value} IS NULL OR {self._text} = '' OR {words}"
        if sql.is_list(self._kind) and operator in ("=", "IN") and self._key == "where":
            listed = ", ".join(sql.text(_unquoted(value)) for value in values)
            return f"list_has_any({self._value}::VARCHAR[], [{listed}])"
        if sql.is_list(self._kind):
            raise UserError(f"{self._key} compares {self._name}, which holds lists that are not the items'.")
        if operator.startswith("IS "):
            return f"try_cast({self._text} AS BOOLEAN) {operator}"
        if operator.endswith("LIKE"):
            return f"{self._text} {operator} {sql.text(_unquoted(values[0]))}"
        sides = [self._sides(value, ordered=operator not in ("=", "!=", "IN")) for value in values]
        if operator == "IN":
            lists = {column: [value for same, value in sides if same == column] for column in dict(sides)}
            return " OR ".join(f"{column} IN ({', '.join(listed)})" for column, listed in lists.items())
        operators = (">=", "<=") if operator == "BETWEEN" else (operator,)
        return " AND ".join(f"{a} {each} {b}" for (a, b), each in zip(sides, operators, strict=True))

    def _sides(self, token: "Token", ordered: bool) -> tuple[str, str]:
        """The column and the value, as SQL of one type."""
        value, bare, is_text = _unquoted(token), token.type == "WORD", self._kind == "VARCHAR"
        if _NUMBER.fullmatch(value) and (bare or ordered or not is_text) and not sql.is_date(self._kind):
            return (self._number(ordered) if is_text else self._value), value
        if value.lower() in ("true", "false") and (bare or not is_text):
            return f"try_cast({self._text} AS BOOLEAN)", value
        if bare and value.lower() == "null":
            raise UserError(f"In {self._key}, write {self._name} is null, or {self._name} is not null.")
        with suppress(ValueError):
            moment = dates.microseconds(value) * 1000
            if self._dates:
                return self._dates, str(moment)
        if sql.is_date(self._kind) or (ordered and (self._dates or not is_text)):
            wanted = "date such as 2024-06-01" if self._dates else "number"
            raise UserError(f"{self._key} compares {self._name} with {value}. Give a {wanted}.")
        return self._text, sql.text(value)

    def _number(self, ordered: bool) -> str:
        """Text as numbers. What is no number differs from every number, and cannot be ordered among them."""
        complaint = sql.text(f"{self._key} compares {self._name} with a number, but it has the value ")
        other = sql.refusal(complaint, f"left({self._value}, 80)", "'.'") if ordered else "-" + "9" * 29
        number = f"try_cast({self._value} AS DECIMAL(38, 9))"
        return f"coalesce({number}, if(NOT {sql.is_null_word(self._value)}, {other}, NULL))"

    @cached_property
    def _dates(self) -> str | None:
        """SQL for the column's nanoseconds, if it holds dates or Unix times."""
        db = self._db
        column = times.read_one_of_several(db, self._rows, self._name, self._kind, self._settings.time_format)
        numbers = f"SELECT {column.number} AS n FROM {self._rows} WHERE {self._value} IS NOT NULL LIMIT 100000"
        scale = times.find_scale(db, column, numbers)
        readable = sql.one_row(db, f"SELECT count(n) FROM ({numbers})")[0]
        return scale.of(column.number) if scale.dated and readable else None


def _unquoted(token: "Token") -> str:
    if token.type == "WORD":
        return str(token)
    return token[1:-1].replace("''", "'") if token.type == "TEXT" else token[1:-1]
