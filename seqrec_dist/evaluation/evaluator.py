"""Ranks held-out targets, for a model or a baseline. All workers do this together and get the same result."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from seqrec_dist.core.ragged import Ints
from seqrec_dist.evaluation.metrics import Floats, Ranked, Ranks, in_one_list
from seqrec_dist.evaluation.rounds import Round, Rounds
from seqrec_dist.ranking.ranks import full_ranks, sampled_ranks
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.ranking.top_k import top_k

Ranker = Callable[[Round, list[str]], Ranks]


def rank_with(rankers: Mapping[str, Ranker], rounds: Rounds) -> dict[str, Ranked]:
    """Each ranker's ranks, from one pass over the users. They are in the same order for any number of workers."""
    found: dict[str, list[Ranks]] = {name: [] for name in rankers}
    parts: list[Ints] = [np.zeros(0, np.int64)]
    for round_ in rounds.each():
        parts.append(round_.users)
        for name, ranker in rankers.items():
            ranks = ranker(round_, rounds.protocols)
            found[name].append({protocol: np.where(round_.missed, np.inf, ranks[protocol]) for protocol in ranks})
    order = np.argsort(users := np.concatenate(parts), kind="stable")

    def joined(rounds_ranks: list[Ranks], protocol: str) -> Floats:
        ranks = np.concatenate([np.zeros(0), *(part[protocol] for part in rounds_ranks)])[order]
        return in_one_list(ranks, users[order], protocol == "full") if rounds.targets == "all" else ranks

    return {
        name: Ranked({protocol: joined(some, protocol) for protocol in rounds.protocols}, users[order], rounds.targets)
        for name, some in found.items()
    }


def rank_all(ranker: Ranker, rounds: Rounds) -> Ranked:
    return rank_with({"only": ranker}, rounds)["only"]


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
        queries, boosts = scorer.ask(round_.histories, round_.codings, round_.sizes)
        for protocol in protocols:
            if protocol == "full":
                ranks[protocol] = full_ranks(scorer, queries, round_.targets, round_.excluded, boosts).numpy()
            else:
                ranks[protocol] = sampled_ranks(
                    scorer, queries, round_.targets, round_.negatives[protocol], boosts
                ).numpy()
        if self.listed is not None:
            items, _ = top_k(scorer, queries, self.list_length, round_.seen, boosts=boosts)
            self.listed.update(np.unique(items[items >= 0]).tolist())
        return ranks
