"""The few numbers that fit a trained model's scores to the period that follows. Reading them needs no torch."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Adjustment:
    """An item's score becomes the model's, plus `trend` and `popularity` times its two columns of those names.

    own: the weights of `ranking.own_items.own_features`, whose sum is added for the user's own latest items.
    """

    trend: float = 0.0
    popularity: float = 0.0
    own: list[float] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.trend or self.popularity or self.own)

    def __str__(self) -> str:
        parts = [
            f"{name} (weight {w:.2f})" for name, w in (("trends", self.trend), ("popularity", self.popularity)) if w
        ]
        return ", ".join(parts + ["the user's own latest items"] * bool(self.own))


@dataclass(frozen=True)
class Likeness:
    """The `weight` of an item's likeness in content to the history's.

    An item without training events has the `new_weight` in its place, and `new_offset` on top.
    """

    weight: float = 0.0
    new_weight: float = 0.0
    new_offset: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.weight or self.new_weight or self.new_offset)
