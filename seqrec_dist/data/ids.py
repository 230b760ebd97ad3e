"""Which values can be ids, and ids from Python's collections. `core.id_text` says how they match."""

from collections.abc import Iterable, Mapping
from typing import Any

from seqrec_dist.data.logs.columns import item_column
from seqrec_dist.errors import UserError

# From here on a float of so many bits stands for several whole numbers.
INEXACT_FROM = {32: 2**24, 64: 2**53}
# A number as text.
NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
# What programs write for a missing value, in lower case.
NULL_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")


def plain_ids(items: Any) -> list[Any]:
    """Item ids as Python's own values, from any collection, array or tensor, or from a table's item column."""
    if hasattr(items, "columns"):
        names = list(getattr(items, "column_names", items.columns))
        texts = list(map(str, names))
        items = items[names[texts.index(item_column("This table", texts))]]
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable) or getattr(items, "ndim", 1) == 0:
        raise UserError(f"Expected a list of item ids, and got {items!r:.80}. Histories go in a list: [[a, b], [c]].")
    values = items.tolist() if hasattr(items, "tolist") else items
    return [value if type(value) in (str, int) else _plain_id(value, items) for value in values]


def _plain_id(value: Any, collection: Any) -> Any:
    kind = str(getattr(value, "dtype", getattr(collection, "dtype", ""))).lower()
    value = value.tolist() if hasattr(value, "tolist") else value.as_py() if hasattr(value, "as_py") else value
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        raise UserError(f"Expected an item id, and got {value!r:.80}. allow and deny are one list for all users.")
    if isinstance(value, float) and abs(value) >= INEXACT_FROM[32 if "float32" in kind else 64]:
        raise UserError(f"The id {value} is a float too large to be exact. Give ids as whole numbers or as text.")
    return value
