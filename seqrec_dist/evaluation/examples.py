"""A few tested users' histories with the model's lists, for a reader to judge by eye."""

import numpy as np
import torch

from seqrec_dist.core.event_columns import TYPES
from seqrec_dist.core.ragged import Ints, Ragged
from seqrec_dist.data.loading.view import View
from seqrec_dist.evaluation.results import Example
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.ranking.top_k import top_k

_USERS, _EVENTS, _LISTED, _TITLE = 5, 8, 10, 40
_NEW_ITEM = "(a new item)"


@torch.no_grad()
def examples(scorer: Scorer, view: View, rounds: Rounds) -> list[Example]:
    """The first list of the first users, who are in hash order and so a random few. All workers call this together."""
    group, found = scorer.group, dict[int, tuple[Ragged, Ints, Ints]]()
    for round_ in rounds.of_first(_USERS):
        queries, boosts = scorer.ask(round_.histories, round_.codings, round_.sizes)
        lists, _ = top_k(scorer, queries, _LISTED, round_.seen, boosts=boosts)
        latest = [
            part.lists(n, n + 1) for part in group.gather(round_.histories.last(_EVENTS)) for n in range(len(part))
        ]
        targets = np.where(round_.unknown, -1, round_.targets)
        for user, first in zip(*np.unique(round_.users, return_index=True), strict=True):
            asked = targets[round_.users == user][: _EVENTS if rounds.targets == "all" else 1]
            found.setdefault(int(user), (latest[first], asked, lists[first][lists[first] >= 0]))

    shown = np.unique(np.concatenate([np.concatenate([events.values, *rest]) for events, *rest in found.values()]))
    names = dict(zip(shown[shown >= 0].tolist(), map(str, view.catalog.ids_at(shown[shown >= 0])), strict=True))
    if view.numbers is None and (files := view.dataset.item_files) and files.facts.title:
        titles = files.table(columns=[files.facts.title])[0].take(list(names)).to_pylist()
        names = {
            item: f"{name}: {title!s:.{_TITLE}}" if title else name
            for (item, name), title in zip(names.items(), titles, strict=True)
        }
    types = np.array(["", *view.dataset.manifest.types])

    def named(items: Ints) -> list[str]:
        return [names.get(item, _NEW_ITEM) for item in items.tolist()]

    return [
        Example(named(events.values), named(asked), named(listed), types[events.columns.get(TYPES, [])].tolist())
        for _, (events, asked, listed) in sorted(found.items())
    ]
