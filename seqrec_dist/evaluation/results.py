"""What is reported about a model on a dataset: the content of `metrics.json`. Reading it needs no torch."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from seqrec_dist.evaluation.metrics import Metrics

ByProtocol = dict[str, Metrics]
# By ranker ("model" or a baseline), and then by cohort: a range of training events such as "4-5", an event type,
# or "repeated" and "new".
Cohorts = dict[str, dict[str, ByProtocol]]


@dataclass(frozen=True)
class Coverage:
    """The `share` of the catalog that is in some evaluated user's top `k`."""

    k: int
    share: float


@dataclass(frozen=True)
class Example:
    """A tested user's latest events, what came next, and what the model listed: ids, with any titles."""

    history: list[str]
    targets: list[str]
    listed: list[str]
    # The type of each event of the history, if the log has types.
    types: list[str]


@dataclass(frozen=True)
class Analyses:
    """What the test ranks tell beyond their means. `intervals` has each metric's 95% interval, by protocol."""

    intervals: dict[str, dict[str, list[float]]]
    by_user_events: Cohorts
    by_target_events: Cohorts
    coverage: Coverage | None = None
    by_type: Cohorts | None = None
    by_repeat: Cohorts | None = None
    examples: list[Example] | None = None

    @property
    def by_kind(self) -> dict[str, Cohorts]:
        """The cohorts of event types and of repeats, where a log has those, by their titles."""
        return {title: found for title, found in (("event type", self.by_type), ("repeat", self.by_repeat)) if found}

    @property
    def by_events(self) -> dict[str, Cohorts]:
        """The cohorts by numbers of training events, by their titles."""
        return {"user's events": self.by_user_events, "target's events": self.by_target_events}


@dataclass(frozen=True)
class Comparison:
    """One metric beside an `other` model's: our lead with its 95% interval, and whether it is significant."""

    other: float
    difference: float
    interval: list[float]
    p: float
    real: bool


@dataclass(frozen=True)
class Assessment:
    """A model's metrics beside the baselines'.

    `valid` and `test` are empty for a split without users, and without a test split there are no `analyses`.

    `comparison` is by protocol and metric. `step` is the one at which the model's weights stood.
    `repeat_share` is that of the test targets whose item is in the user's history. Release 0.1.0 did not record it.
    `targets` and `exclude_types` are the settings of those names.
    `new_items` counts the candidates without training events, for a model that scores them by their content.
    """

    valid: ByProtocol
    test: ByProtocol
    baselines: dict[str, ByProtocol]
    exclude_seen: bool | None
    max_users: int | None
    analyses: Analyses | None
    comparison: dict[str, dict[str, Comparison]] | None
    step: int
    repeat_share: float | None = None
    targets: str = "first"
    exclude_types: list[str] | None = None
    new_items: int | None = None

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        content["analyses"] = {name: found for name, found in (content["analyses"] or {}).items() if found is not None}
        for key in ("comparison", "repeat_share", "exclude_types", "new_items"):
            if content[key] is None:
                del content[key]
        return content

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Reads a run's `metrics.json`, which has no comparison."""
        rest = dict(content)
        found = dict(rest.pop("analyses"))
        coverage = Coverage(**found.pop("coverage")) if "coverage" in found else None
        if "examples" in found:
            found["examples"] = [Example(**example) for example in found["examples"]]
        return cls(**rest, analyses=Analyses(**found, coverage=coverage) if found else None, comparison=None)
