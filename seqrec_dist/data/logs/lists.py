"""Logs whose rows hold lists of items: as real lists, or as text in one cell."""

import re
from collections.abc import Iterable

from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.columns import leaf, plain_name, usual
from seqrec_dist.data.logs.order import time_like
from seqrec_dist.errors import UserError

# The column of the view `log` that says why a row is no event.
NO_EVENT = sql.name("why it is no event")
# What separates a list's entries in text. The first that occurs counts.
_MARKS = ",|; "
_PLURAL = re.compile(r"(ids|items|products|movies|tracks|clicks|list|seq|sequence|history)$")
_CODES = r"[A-Za-z]?\d+([ ,;|][A-Za-z]?\d+)*"
_SAMPLE = "(FROM stored LIMIT 10000)"


class Lists:
    """The lists in the view `stored`. `items` is SQL for each row's list of items, or None if a row has one item."""

    def __init__(self, db: sql.Database, user: str, item: str) -> None:
        self._db = db
        self._kinds = sql.kinds_of(db, "stored")
        self._user = sql.name(user)
        self._item = item
        self.items = self._list_of_items()

    def times(self) -> list[str]:
        """The likeliest columns to hold a time for each of a row's items."""
        parent = self._item.removesuffix(leaf(self._item))
        names = [name for name in self._kinds if name != self._item and name.removesuffix(leaf(name)) == parent]
        for likely in (*usual("time", names), [] if parent else time_like(names)):
            if listed := [name for name in likely if self._beside_items(name)]:
                return listed
        return []

    def one_row_per_user(self) -> bool:
        return self._holds(f"SELECT count({self._user}) = count(DISTINCT {self._user}) FROM stored")

    def spread(self, others: Iterable[str]) -> set[str]:
        """Defines the view `log`, with a row per item. Returns those of the `others` that were lists too."""
        self._refuse_repeated_histories()
        lists = {name: listed for name in others if name != self._item and (listed := self._beside_items(name))}
        item, empty = sql.name(self._item), f"coalesce(len({self.items}), 0) = 0"
        spread = [f"unnest(if({empty}, [NULL], {self.items})) AS {item}"]
        for name, listed in lists.items():
            uneven = sql.refusal(sql.text(f"a row's lists in {self._item} and {name} differ in length."))
            spread.append(f"unnest(if(len({listed}) != len({self.items}), {uneven}, {listed})) AS {sql.name(name)}")
        shortened = sql.refusal(sql.text(f"{self._item} has lists that were cut short with ... when they were saved."))
        reason = f"CASE WHEN {NO_EVENT} THEN 'an empty list' WHEN {item}::VARCHAR = '...' THEN {shortened} "
        padding = next((_equals(item, filler) for filler in (-1, 0) if self._padded_with(filler)), "false")
        reason += f"WHEN {padding} THEN 'padding in a list' END"
        rows = f"SELECT * REPLACE ({', '.join(spread)}), {empty} AS {NO_EVENT} FROM stored"
        self._db.execute(f"CREATE OR REPLACE VIEW log AS SELECT * REPLACE ({reason} AS {NO_EVENT}) FROM ({rows})")
        return set(lists)

    def _list_of(self, column: str, marks: str = _MARKS) -> str | None:
        """SQL for a column's lists, if it has lists, or text in brackets, or text with one of these `marks` within."""
        value = sql.name(column)
        if self._kinds[column] != "VARCHAR":
            return value if sql.is_list(self._kinds[column]) else None
        query = f"SELECT {value} FROM stored WHERE {value} IS NOT NULL LIMIT 1000"
        cells = [cell for (cell,) in self._db.execute(query).fetchall()]
        if cells and all(cell.startswith("[") and cell.endswith("]") for cell in cells):
            if any("," in cell for cell in cells):  # Python writes a list as [1, 2], and NumPy an array as [1 2]
                unread = sql.refusal(sql.text(f"{column} has a cell that is no list: "), f"left({value}, 100)")
                return f"if({value} IS NULL, NULL, coalesce(try_cast({value} AS VARCHAR[]), {unread}))"
            if any(" " in cell or cell[1:-1].isdigit() for cell in cells):
                return _split(f"trim({value}[2:-2])", " ")
        if any(cell.startswith("{") for cell in cells):  # a record
            return None
        return next((_split(value, mark) for mark in marks if any(mark in cell for cell in cells)), None)

    def _list_of_items(self) -> str | None:
        """Text with commas or spaces may be one id, such as a title. It is a list only if something else says so."""
        if lists := self._list_of(self._item, marks=""):
            return lists
        if lists := self._list_of(self._item):
            plural = _PLURAL.search(plain_name(self._item)) or self._item.endswith("_seq")
            codes = f"SELECT bool_and({sql.name(self._item)} SIMILAR TO '{_CODES}') FROM {_SAMPLE}"
            unnamed_codes = self._item.isdigit() and self._holds(codes)
            return lists if plural or unnamed_codes or self.one_row_per_user() else None
        # RecBole's session files have a history, and beside it the item that followed.
        earlier = [name for name in self._kinds if plain_name(name) == f"{plain_name(self._item)}list"]
        if earlier and (lists := self._list_of(earlier[0])) and self.one_row_per_user():
            return f"list_append({lists}, {sql.name(self._item)})"
        return None

    def _beside_items(self, column: str) -> str | None:
        """SQL for a column's lists, if they go with the items'. Text counts if it has as many parts in most rows."""
        if lists := self._list_of(column, marks=""):
            return lists
        lists = self._list_of(column, _MARKS.strip() if self._is_one_date(column) else _MARKS)
        alike = f"SELECT avg((len({lists}) = len({self.items}))::INT) > 0.9 FROM {_SAMPLE}"
        return lists if lists and self._holds(alike) else None

    def _is_one_date(self, column: str) -> bool:
        """Whether a column's spaces stand within dates, before the time of day."""
        return self._holds(rf"SELECT bool_or({sql.name(column)}::VARCHAR SIMILAR TO '.* \d\d?:\d\d.*') FROM {_SAMPLE}")

    def _padded_with(self, filler: int) -> bool:
        """Whether this number stands in runs, at one end only, and in lists of one length or in most lists."""
        marked = f"array_to_string([if({_equals('entry', filler)}, '0', 'x') FOR entry IN {self.items}], '')"
        return self._holds(
            f"""SELECT (bool_and(z SIMILAR TO 'x*0*') OR bool_and(z SIMILAR TO '0*x*')) AND bool_or(z LIKE '%00%')
                    AND (min(len(z)) = max(len(z)) OR avg(contains(z, '0')::INT) >= 0.5)
                FROM (SELECT {marked} AS z FROM {_SAMPLE}) WHERE len(z) > 0"""
        )

    def _refuse_repeated_histories(self) -> None:
        """A user's rows may be baskets. If each starts with the one before, they are examples cut from one history."""
        rows = f"SELECT {self._user} AS u, {self.items} AS items FROM {_SAMPLE}"
        pairs = f"SELECT items, lag(items) OVER (PARTITION BY u ORDER BY len(items)) AS before FROM ({rows})"
        if self._holds(f"SELECT avg((items[:len(before)] = before)::INT) > 0.9 FROM ({pairs}) WHERE len(before) > 1"):
            raise UserError(
                f"A user's rows repeat the same history in {self._item}, so its events would count several times. "
                "Keep only each user's longest row, or name a column with one item per row as data.item."
            )

    def _holds(self, query: str) -> bool:
        return bool(sql.one_row(self._db, query)[0])


def _split(value: str, mark: str) -> str:
    between, around = sql.text(r"\s+" if mark == " " else f"[{mark}]"), sql.text(" \"'")
    return f"[trim(part, {around}) FOR part IN regexp_split_to_array(nullif({value}, ''), {between})]"


def _equals(entry: str, number: int) -> str:
    return f"{entry}::VARCHAR IN ('{number}', '{number}.0')"
