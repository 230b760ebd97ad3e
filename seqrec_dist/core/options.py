"""Declares a setting: its default, its line in `--help`, and the values it allows."""

import copy
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Option:
    meaning: str
    choices: Collection[object] = ()
    at_least: float | None = None
    above: float | None = None
    below: float | None = None
    # Whether the setting may differ when a run is resumed.
    free: bool = False
    # Whether a run takes its default from the log's statistics. The declared one then only stands in until it does.
    by_log: bool = False

    @property
    def explained(self) -> str:
        return self.meaning + (f" One of: {', '.join(map(str, self.choices))}." if self.choices else "")

    def unmet(self, value: Any) -> str | None:
        """The requirement that `value` fails, as the end of "it must be ...", if any."""
        if self.choices and value not in self.choices:
            return "one of " + ", ".join(map(str, self.choices))
        if isinstance(value, float) and not math.isfinite(value):
            return "a finite number"
        if self.at_least is not None and value < self.at_least:
            return f"at least {self.at_least}"
        if self.above is not None and value <= self.above:
            return f"above {self.above}"
        if self.below is not None and value >= self.below:
            return f"below {self.below}"
        return None


def option(default: Any, meaning: str, **limits: Any) -> Any:
    """A field of a settings dataclass. `limits` are the other fields of `Option`."""
    metadata = {"option": Option(meaning, **limits)}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return field(default=default, metadata=metadata)
