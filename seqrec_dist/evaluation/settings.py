"""How models are evaluated and chosen."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seqrec_dist.core import dates
from seqrec_dist.core.options import option

if TYPE_CHECKING:
    from seqrec_dist.data.seen import Exclusion

BASELINES = ("popularity", "markov", "recent", "repeat", "pctm")
TARGETS = ("first", "each", "all")


@dataclass(frozen=True)
class EvalSettings:
    protocols: list[str] = option(  # noqa: RUF009
        ["full", "sampled100"],
        "full ranks the catalog; sampledN ranks N uniform negatives, and popularN ranks N drawn by popularity. "
        "The first one chooses the model.",
    )
    targets: str | None = option(
        None,
        "Which events of a held-out period are predicted: a user's first target; each, from all events before it; or "
        "all, by one list. Default: first, or each if nine in ten of the period's users start in it.",
        choices=TARGETS,
        before="first",
    )
    cutoffs: list[int] = option([1, 5, 10], "Where the metrics cut the ranking.", at_least=1, free=True)  # noqa: RUF009
    metric: str = option(
        "ndcg@10",
        "The validation metric that chooses the model: hr@K, ndcg@K or mrr, and with eval.targets=all "
        "also recall@K, precision@K or map@K.",
    )
    every_epochs: int = option(1, "Epochs between validations.", at_least=1, by_log=True)
    max_users: int | None = option(
        None,
        "One fixed sample of users for validation, test and baselines. "
        "Default: all, unless that would take far longer than training.",
        at_least=1,
    )
    valid_after: str | None = option(
        None, "Validate only on targets after this ISO date. Default: on all that the model has not trained on."
    )
    exclude_seen: bool | None = option(
        None,
        "Whether a user's earlier items are ruled out. "
        "Default: yes, unless 5% of the users return to items, with 1% of their targets.",
    )
    exclude_types: list[str] | None = option(  # noqa: RUF009
        None,
        "Where seen items are allowed, the event types whose items are ruled out all the same. "
        "Default, unless you give eval.exclude_seen: those after which users do not go on to the item.",
        before=[],
    )
    baselines: list[str] | None = option(  # noqa: RUF009
        None,
        "What stands beside the model in the test. Default: all, but recent only for a log with times, repeat only if "
        "seen items are allowed, and pctm only up to two million training events.",
        choices=BASELINES,
        free=True,
        before=["popularity", "markov"],
    )

    @property
    def valid_after_microseconds(self) -> int | None:
        return None if self.valid_after is None else dates.microseconds(self.valid_after)

    @property
    def exclusion(self) -> "Exclusion":
        from seqrec_dist.data.seen import Exclusion  # reading the settings needs no NumPy

        return Exclusion(bool(self.exclude_seen), self.exclude_types or [])

    @property
    def all_cutoffs(self) -> list[int]:
        return sorted({*self.cutoffs, *map(int, self.metric.split("@")[1:])})


def sampled_negatives(protocol: str) -> int:
    """N for `sampledN` and `popularN`, and 0 for `full`."""
    return int(re.sub(r"\D", "", protocol) or 0)
