"""Ranks each user's target, for a model or a baseline. All workers do this together and get the same result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from seqrec_dist.evaluation.metrics import Metrics, metrics_of
from seqrec_dist.evaluation.rounds import Round, Rounds
from seqrec_dist.ranking.ranks import full_ranks, sampled_ranks
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.ranking.top_k import top_k

# Each user's rank by protocol. Ranks count from 1, and a miss is infinite.
Ranks = dict[str, NDArray[np.float64]]
Ranker = Callable[[Round, list[str]], Ranks]


def rank_with(rankers: Mapping[str, Ranker], rounds: Rounds) -> dict[str, Ranks]:
    """Each ranker's ranks, from one pass over the users. They are empty if the split has no users."""
    found: dict[str, list[Ranks]] = {name: [] for name in rankers}
    for round_ in rounds.each():
        for name, ranker in rankers.items():
            ranks = ranker(round_, rounds.protocols)
            found[name].append({protocol: np.where(round_.missed, np.inf, ranks[protocol]) for protocol in ranks})
    return {
        name: {protocol: np.concatenate([part[protocol] for part in parts]) for protocol in rounds.protocols if parts}
        for name, parts in found.items()
    }


def rank_all(ranker: Ranker, rounds: Rounds) -> Ranks:
    return rank_with({"only": ranker}, rounds)["only"]


def summarise(ranks: Ranks, cutoffs: list[int]) -> dict[str, Metrics]:
    return {protocol: metrics_of(ranked, cutoffs) for protocol, ranked in ranks.items()}


@dataclass(frozen=True)
class ModelRanker:
    """Ranks a round's targets by a model's scores.

    Each worker encodes its own users, and all shards rank for all of them.

    With `listed`, the items of each user's top `list_length` are added to it.
    """

    scorer: Scorer
    listed: set[int] | None = None
    list_length: int = 10

    @torch.no_grad()
    def __call__(self, round_: Round, protocols: list[str]) -> Ranks:
        scorer, ranks = self.scorer, {}
        queries = scorer.group.concatenate(scorer.queries(round_.histories), round_.sizes)
        for protocol in protocols:
            if protocol == "full":
                ranks[protocol] = full_ranks(scorer, queries, round_.targets, round_.excluded).numpy()
            else:
                ranks[protocol] = sampled_ranks(scorer, queries, round_.targets, round_.negatives[protocol]).numpy()
        if self.listed is not None:
            items, _ = top_k(scorer, queries, self.list_length, round_.seen)
            self.listed.update(np.unique(items[items >= 0]).tolist())
        return ranks
