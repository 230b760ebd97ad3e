"""Which events are predicted, and how much each one weighs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from seqrec_dist.core.event_columns import TYPES, WEIGHTS, Coding, type_name
from seqrec_dist.core.ragged import Ragged
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError


@dataclass(frozen=True)
class TargetRule:
    """The weight of a target `by_type`, whose code is the index, and whether the user has `named` the targets."""

    by_type: NDArray[np.float32]
    named: bool

    @classmethod
    def of(cls, settings: DataSettings, types: Coding | None) -> Self:
        weights = {type_name(name): weight for name, weight in settings.type_weights.items()}
        targets = list(map(type_name, settings.targets or []))
        names = (types and types.values) or []
        for key, given in (("targets", targets), ("type_weights", weights)):
            if given and types is None:
                raise UserError(
                    f"data.{key} needs event types, and the log has none. Name them with data.event=COLUMN."
                )
            if unknown := [name for name in given if name not in names]:
                raise UserError(
                    f"data.{key} names {unknown[0]}, and no event before the test has that type. "
                    f"The types are: {', '.join(names)}."
                )
        by_type = [weights.get(name, 1.0) * (name in targets or not targets) for name in ["", *names]]
        return cls(np.array(by_type, np.float32), bool(targets))

    def weights(self, histories: Ragged) -> NDArray[np.float32] | None:
        """Each event's weight as a target, or None if all weigh alike.

        Unless targets are named, an event that has the item of the one before it under another type is none. Such a
        step from a view to a purchase is so easy to predict that a model would learn little else.
        """
        weights, types = histories.columns.get(WEIGHTS), histories.columns.get(TYPES)
        if types is None:
            return weights
        weights = self.by_type[types] * (np.float32(1) if weights is None else weights)
        if not self.named:
            same_item = (np.diff(histories.values) == 0) & (np.diff(histories.owners) == 0)
            weights[1:][same_item & (np.diff(types) != 0)] = 0
        return weights
