"""Turns `data.filter` into SQL. Every token is checked and quoted anew, so a filter can do nothing but compare."""

import re
from collections.abc import Mapping
from itertools import accumulate

from seqrec_dist.data.logs import sql, times
from seqrec_dist.data.logs.columns import plain_name
from seqrec_dist.errors import UserError

_TOKEN = re.compile(r"""\s*('(?:[^']|'')*'|"[^"]*"|`[^`]*`|[<>=!]=|<>|&&|\|\||[<>=(),&|\[\]]|[\w.:%+-]+)""")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_SPELLINGS = {"==": "=", "&": "AND", "&&": "AND", "|": "OR", "||": "OR", "[": "(", "]": ")"}
_ORDERING = {"<", "<=", ">", ">=", "BETWEEN"}
_COMPARING = {"=", "!=", "<>", "IN", "LIKE", "ILIKE", *_ORDERING}
_SYNTAX = {"AND", "OR", "NOT", "IS", "NULL", "TRUE", "FALSE", "(", ")", ",", *_COMPARING}


def filter_condition(text: str, kinds: Mapping[str, str], dates: Mapping[str, str]) -> tuple[str, set[str]]:
    """The condition, and the columns that it reads. `dates` gives SQL for text columns that hold dates.

    Text columns are compared as numbers with numbers. A word after a comparison is a value even without quotes,
    since shells remove them.
    """
    tokens = _TOKEN.findall(text)
    if _TOKEN.sub("", text).strip():
        raise UserError(f"Cannot read data.filter={text}. Write comparisons such as rating >= 4 and type = 'buy'.")
    words = [_SPELLINGS.get(token, token.upper()) for token in tokens]
    depths = [0, *accumulate((word == "(") - (word == ")") for word in words)]
    if min(depths) < 0 or depths[-1]:
        raise UserError(f"The brackets in data.filter={text} do not match.")
    parts, used, expects_values, compared = [], set(), 0, False
    for index, (token, word) in enumerate(zip(tokens, words, strict=True)):
        if word in _SYNTAX:
            parts.append(word)
            if word in _COMPARING:
                expects_values = {"IN": len(tokens), "BETWEEN": 2}.get(word, 1)
            elif word in (")", "TRUE", "FALSE", "NULL"):
                compared, expects_values = False, 0
        elif _NUMBER.fullmatch(token) or token[0] == "'" or (expects_values and compared):
            if token[0] not in "'\"" and (token[0] == "`" or token in kinds):
                raise UserError(f"data.filter={text} compares two columns. If {token} is a value, put it in quotes.")
            unquoted = token[1:-1].replace("''", "'") if token[0] in "'\"" else token
            parts.append(token if _NUMBER.fullmatch(token) else sql.text(unquoted))
            expects_values = max(expects_values - 1, 0)
            compared = compared and bool(expects_values)
        else:
            column = _column(token.strip('"`'), kinds, text)
            used.add(column)
            compared, expects_values = not expects_values, 0
            parts.append(_typed(column, kinds[column], words[index + 1 :], words[max(index - 2, 0) : index], dates))
    return " ".join(parts), used


def _column(name: str, kinds: Mapping[str, str], text: str) -> str:
    found = [name] if name in kinds else [column for column in kinds if plain_name(column) == plain_name(name)]
    if len(found) != 1:
        raise UserError(f"data.filter={text} names {name}, which is not a column. The columns are: {', '.join(kinds)}.")
    return found[0]


def _typed(column: str, kind: str, after: list[str], before: list[str], dates: Mapping[str, str]) -> str:
    value = sql.name(column)
    comparison = [word for word in after if word not in ("NOT", "(")][:2]
    if not comparison or comparison[0] not in _COMPARING:
        comparison = before[::-1]  # as in 4 <= rating
    if not kind.startswith("VARCHAR") or len(comparison) < 2 or comparison[0] not in _COMPARING:
        return value
    operator, other = comparison
    if _NUMBER.fullmatch(other) or (operator in _ORDERING and _NUMBER.fullmatch(other.strip("'\""))):
        return f"if({times.present(value)}, {value}, NULL)::DECIMAL(38, 9)"
    return dates.get(column, value) if operator in _ORDERING else value
