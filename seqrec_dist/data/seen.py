"""Which of a user's earlier items are not recommended again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqrec_dist.core.event_columns import TYPES, type_name
from seqrec_dist.core.ragged import Ragged
from seqrec_dist.errors import UserError


@dataclass(frozen=True)
class Exclusion:
    """Rules out `everything` that a user has had, or else the items that they had under one of these `types`."""

    everything: bool
    types: Sequence[str] = ()

    def of(self, histories: Ragged, types: Sequence[str]) -> Ragged:
        """The known items that it rules out, with repeats. `types` are the names for the codes in the histories."""
        ruled_out = np.full(len(histories.values), self.everything)
        if TYPES in histories.columns and not self.everything:
            excluded = set(map(type_name, self.types))
            ruled_out = np.array([False, *(name in excluded for name in types)])[histories.columns[TYPES]]
        return Ragged(histories.values, histories.offsets).where(ruled_out & (histories.values >= 0))

    def __str__(self) -> str:
        if self.everything or not self.types:
            return "excluded" if self.everything else "allowed"
        return f"excluded after {' or '.join(self.types)}, and else allowed"


def check_excluded_types(excluded: Sequence[str], types: Sequence[str], key: str = "eval.exclude_types") -> None:
    """Refuses a name that is none of the `types`, since it would exclude nothing."""
    if unknown := [name for name in excluded if type_name(name) not in types]:
        known = f"The types are: {', '.join(dict.fromkeys(types))}." if types else "Name their column with data.event."
        raise UserError(f"{key} names {unknown[0]}, and no event has that type. {known}")
