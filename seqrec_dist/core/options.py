"""Declares a setting: its default, its line in `--help`, and the values it allows."""

import copy
import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Any

from seqrec_dist.core.imports import is_import_path


@dataclass(frozen=True)
class Option:
    meaning: str
    choices: Collection[object] = ()
    # The form of an import path that may stand in place of the choices, such as `pkg.module:Class`.
    importable: str | None = None
    at_least: float | None = None
    above: float | None = None
    below: float | None = None
    # Whether the setting may differ when a run is resumed.
    free: bool = False
    # Whether a run chooses the value from the log's size. The declared default holds only where that rule is silent.
    by_log: bool = False
    # The value for files that were stored before the setting existed. Left out, it is the default, so whoever
    # changes the default of a setting that such files lack must put the old one here.
    before: Any = ...

    @property
    def explained(self) -> str:
        return self.meaning + (f" One of: {self._alternatives}." if self.choices else "")

    @property
    def _alternatives(self) -> str:
        return ", ".join(map(str, self.choices)) + (f", or your own as {self.importable}" if self.importable else "")

    def unmet(self, value: Any) -> str | None:
        """The requirement that `value` fails, as the end of "it must be ...", if any."""
        if self.choices and value not in self.choices and not (self.importable and is_import_path(value)):
            return f"one of {self._alternatives}"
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


def values_before(section: Any) -> dict[str, Any]:
    """The values of a settings dataclass that stand in for its defaults where a stored file lacks a setting."""
    options = {declared.name: declared.metadata.get("option") for declared in fields(section)}
    return {name: option.before for name, option in options.items() if option and option.before is not ...}
