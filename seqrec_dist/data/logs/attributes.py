"""Reads what a log says about an event besides its user, item and time: its type, its weight and its features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from seqrec_dist.core.id_text import WITH_DECIMALS
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.columns import candidates, named, the_column
from seqrec_dist.data.settings import CATEGORY, DataSettings
from seqrec_dist.errors import UserError


@dataclass(frozen=True)
class Attributes:
    """The log's columns for an event's type, weight and features."""

    event: str | None = None
    weight: str | None = None
    features: tuple[str, ...] = ()

    @property
    def columns(self) -> dict[str, str]:
        """Each of those columns by its name in the view `events`."""
        found = {"type": self.event, "weight": self.weight} | {f"feature{n}": f for n, f in enumerate(self.features)}
        return {name: column for name, column in found.items() if column is not None}

    def expressions(self, db: sql.Database, rows: str) -> dict[str, str]:
        """SQL for each of the `columns`: its text, or null for none."""
        kinds, fields = sql.kinds_of(db, rows), {}
        for name, column in self.columns.items():
            if not sql.holds_single_values(kinds[column]):
                raise UserError(f"Column {column} holds lists or records, and an event takes one value from it.")
            text = f"trim({sql.name(column)}::VARCHAR)"
            fields[name] = f"if({text} = '' OR {sql.is_null_word(text)}, NULL, {text})"
        if self.event:
            fields["type"] = f"lower({as_category(fields['type'])})"
        return fields


def find_attributes(log: str, names: Sequence[str], taken: Collection[str], settings: DataSettings) -> Attributes:
    """The columns that the settings name. Types are also found by a usual name, among those that are not `taken`."""

    def column(key: str, given: str) -> str:
        found = the_column(log, key, named(given, names), names, given)
        if found in taken:
            raise UserError(f"data.{key} names the column {found}, which holds the log's users or items.")
        return found

    if settings.event is None:
        event = next(iter(candidates("event", [name for name in names if name not in taken], settings)), None)
    else:
        event = None if settings.event.casefold() == "none" else column("event", settings.event)
    features = dict.fromkeys(
        column("event_features", given.removesuffix(CATEGORY)) for given in settings.event_features
    )
    return Attributes(event, settings.weight and column("weight", settings.weight), tuple(features))


def as_category(text: str) -> str:
    """SQL for a text as `core.id_text` gives it."""
    return f"if(contains({text}, '.'), regexp_replace({text}, '{WITH_DECIMALS}', '\\1'), {text})"
