"""The settings that stand at the top level, outside any section. Most belong to the verbs that use a model."""

from dataclasses import dataclass

from seqrec_dist.core.options import option


@dataclass(frozen=True)
class ServingSettings:
    out: str | None = option(
        None, "Where prepare, recommend, evaluate, export or tune writes (path or URI).", free=True
    )
    k: int = option(10, "The length of each recommended list.", at_least=1, free=True)
    allow: str | None = option(
        None, "Recommend only these items: a file with an id per line or an item column, or [a,b,c].", free=True
    )
    deny: str | None = option(None, "Never recommend these items. The form is that of allow.", free=True)
    where: str | None = option(
        None, "Recommend only items whose row in the catalog meets a condition, as data.filter has them.", free=True
    )
    compare: str | None = option(None, "A second run, for a comparison that pairs the two user by user.", free=True)
    trust_code: bool = option(
        False,
        "Whether to import the encoder or loss that a saved run names by import path. Importing runs its code.",
        free=True,
    )
