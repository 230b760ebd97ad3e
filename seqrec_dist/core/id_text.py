"""The one rule for ids and categories: they match by their text, in which a whole number has no decimals.

So 12, 12.0 and "12" are one id, while "007" is not 7. The pattern reads the same in Python, Arrow and DuckDB.
"""

import re
from typing import Any

# Its group is the id. pandas turns whole numbers into floats where a column has gaps.
WITH_DECIMALS = r"^(-?(?:0|[1-9][0-9]*))\.0+$"


def id_text(item: Any) -> str:
    """An id as the text by which it matches."""
    text = str(item)
    return re.sub(WITH_DECIMALS, r"\1", text) if "." in text else text
