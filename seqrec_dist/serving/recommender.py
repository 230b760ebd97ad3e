"""A saved model in one process, for a service or a notebook. It needs neither Ray nor DeepSpeed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.artifacts.weights import load_scorer
from seqrec_dist.core.event_columns import TYPES, Codings, as_read, types_of
from seqrec_dist.core.id_text import id_text
from seqrec_dist.core.ragged import Ints, Ragged, offsets_of
from seqrec_dist.data.catalog import UNKNOWN_ITEM
from seqrec_dist.data.ids import plain_ids
from seqrec_dist.data.seen import Exclusion, check_excluded_types
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.ops.packing import pack
from seqrec_dist.ranking.content import new_content_rows
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.ranking.top_k import top_k
from seqrec_dist.serving.histories import PerEvent, with_columns
from seqrec_dist.serving.items import ServedItems
from seqrec_dist.serving.lists import allowed_items, make_lists, popularity

_AT_A_TIME = 4096


class Recommendations(list[Any]):
    """Item ids, best first.

    `scores` go with them. `skipped` counts the history's unknown items, and `popular` tells that it had no other.
    """

    def __init__(self, items: Iterable[Any], scores: list[float], popular: bool = False, skipped: int = 0) -> None:
        super().__init__(items)
        self.scores = scores
        self.popular = popular
        self.skipped = skipped


class _SimilarityScorer(Scorer):
    """Ranks items by how alike they are to another."""

    def keys(self, rows: torch.Tensor | slice) -> torch.Tensor:
        return self.model.similarity_keys(self.fetch_own(rows)[0])


class Recommender:
    """A trained model that gives lists.

    Histories are lists of item ids, oldest first. Ids match by their text, so 7, 7.0 and "7" are one item.

    `description` says which model this is, and up to when it has learned.
    """

    def __init__(self, saved: SavedModel, description: str) -> None:
        self.description = description
        self._items = ServedItems(saved, ids := saved.catalog.ids())
        self._scorer = load_scorer(saved, Group())
        self._exclusion = Exclusion(saved.origin.exclude_seen, saved.origin.exclude_types)
        self._types = saved.types
        self.item_ids: list[Any] = ids.to_pylist()
        self._counts = popularity(self._scorer, saved.catalog)
        texts = list(map(id_text, self.item_ids))
        self._numbers = {text: number for number, text in enumerate(texts)}
        # Release 0.1.0 could store "12" and "12.0" as two items. Each row has the one that an id finds, and the other.
        twins = enumerate(texts) if len(self._numbers) < len(texts) else ()
        self._twins = np.array([(self._numbers[t], n) for n, t in twins if self._numbers[t] != n], int).reshape(-1, 2)

    def __repr__(self) -> str:
        return self.description

    def recommend(
        self,
        histories: Iterable[Sequence[Any]],
        k: int = 10,
        allow: Iterable[Any] | None = None,
        deny: Iterable[Any] | None = None,
        exclude_seen: bool | Sequence[str] | None = None,
        times: PerEvent | None = None,
        types: PerEvent | None = None,
        features: Mapping[str, PerEvent] | None = None,
        where: str | None = None,
    ) -> list[Recommendations]:
        """The exact best `k` items for each history.

        `exclude_seen` may list event types. By default, seen items are treated as in the run's evaluation.
        `times` (in Unix seconds), `types` and each of the `features` have a list for each history, as long as that.
        `where` is a condition on the catalog's columns.
        """
        _check_length(k)
        everyone, codings = with_columns(self._histories(histories), self._scorer.model.codings, times, types, features)
        meeting = None if where is None else self._items.meeting(where)
        allowed = allowed_items(len(self.item_ids), self._listed(allow), self._listed(deny), meeting)
        exclusion, result = self._excluding(exclude_seen, codings), []
        for start in range(0, len(everyone), _AT_A_TIME):
            some = everyone.lists(start, start + _AT_A_TIME)
            lists = make_lists(self._scorer, some, codings, k, exclusion, allowed, self._counts)
            rows = zip(*(a.tolist() for a in (lists.items, lists.scores, lists.popular, lists.skipped)), strict=True)
            result += [self._named(*row) for row in rows]
        return result

    def add_items(self, items: Any) -> int:
        """Takes in a table of items, or its path, without training. Returns how many of them are new.

        Those become candidates and count in histories. Each row also replaces its item's for `where` and `titles`.
        """
        if (new := self._items.add(items)) is None or not len(new.ids):
            return 0
        self._scorer.add_items(new_content_rows(new.vectors))
        self._counts = np.pad(self._counts, (0, len(new.ids)))
        ids = new.ids.to_pylist()
        self._numbers |= {id_text(item): number for number, item in enumerate(ids, len(self.item_ids))}
        self.item_ids += ids
        return len(ids)

    def titles(self, items: Iterable[Any]) -> list[str | None]:
        """The catalog's title for each item, such as those of a list, or None where it has none."""
        return [self._items.titles.get(number) for number in self._find(items).tolist()]

    def similar_items(self, items: Iterable[Any], k: int = 10) -> list[Recommendations]:
        """Each item's nearest others: by Wasserstein distance for DT4SR, and else by cosine."""
        _check_length(k)
        numbers, model = self._known(items), self._scorer.model
        itself = Ragged(numbers, np.arange(len(numbers) + 1))
        scorer = (
            _SimilarityScorer(model, self._scorer.table, self._scorer.content)
            if model.has_similarity_keys
            else self._scorer
        )
        queries = model.similarity_queries(self._rows(numbers))
        # The columns that an adjustment adds to the keys have no part in likeness.
        found, scores = top_k(scorer, F.pad(queries, (0, scorer.keys(slice(1)).shape[1] - queries.shape[1])), k, itself)
        return [self._named(*row) for row in zip(found.tolist(), scores.tolist(), strict=True)]

    def attention(self, history: Sequence[Any]) -> dict[str, NDArray[np.float32]]:
        """Each block's weights, [heads, query, key], over the history's latest `max_len` items."""
        model = self._scorer.model
        numbers = self._known(history)[-model.settings.max_len :]
        if not len(numbers):
            raise UserError("An empty history has no attention weights.")
        events = as_read(Ragged(numbers, np.array([0, len(numbers)])), {}, model.codings, times=False)
        layout = pack(events, model.settings.max_len)
        weights = model.attention(self._scorer.fetch_own(layout.spread(numbers))[0], layout.packing)
        return {name: block[:, : len(numbers), : len(numbers)].numpy() for name, block in weights.items()}

    def user_uncertainty(self, histories: Iterable[Sequence[Any]]) -> NDArray[np.float32]:
        """DT4SR only: the mean variance of each history's Gaussian. NaN for one with no known item."""
        given = self._histories(histories)
        known = given.where(given.values != UNKNOWN_ITEM)
        variances = self._scorer.model.variances(self._scorer.queries(known.or_else(0), {})).mean(1).numpy()
        return np.where(known.lengths > 0, variances, np.float32("nan"))

    def item_uncertainty(self, items: Iterable[Any]) -> NDArray[np.float32]:
        """DT4SR only: the mean variance of each item's Gaussian."""
        model = self._scorer.model
        return model.variances(model.similarity_queries(self._rows(self._known(items)))).mean(1).numpy()

    def _rows(self, numbers: Ints) -> torch.Tensor:
        return self._scorer.fetch_own(torch.from_numpy(numbers))[0]

    def _find(self, items: Iterable[Any]) -> Ints:
        return np.array([self._numbers.get(id_text(item), UNKNOWN_ITEM) for item in plain_ids(items)], np.int64)

    def _listed(self, items: Iterable[Any] | None) -> Ints | None:
        """The numbers of all items that an allow or deny list names."""
        if items is None:
            return None
        numbers = self._find(items)
        return np.append(numbers, self._twins[np.isin(self._twins[:, 0], numbers), 1])

    def _known(self, items: Iterable[Any]) -> Ints:
        items = plain_ids(items)
        if UNKNOWN_ITEM in (numbers := self._find(items)):
            raise UserError(f"The model has no item {items[int(numbers.argmin())]!r}.")
        return numbers

    def _histories(self, histories: Iterable[Sequence[Any]]) -> Ragged:
        found = [self._find(history) for history in histories]
        lengths = np.array([len(some) for some in found], int)
        return Ragged(np.concatenate([np.zeros(0, np.int64), *found]), offsets_of(lengths))

    def _excluding(self, seen: bool | Sequence[str] | None, codings: Codings) -> Exclusion:
        if not isinstance(seen, Iterable):
            return self._exclusion if seen is None else Exclusion(bool(seen))
        seen = [seen] if isinstance(seen, str) else list(seen)
        if TYPES not in codings:
            raise UserError("To exclude seen items by their events' types, give those as types=.")
        check_excluded_types(seen, [*self._types, *types_of(codings)], "exclude_seen")
        return Exclusion(False, seen)

    def _named(self, items: list[int], scores: list[float], *notes: Any) -> Recommendations:
        ids = [self.item_ids[item] for item in items if item >= 0]
        return Recommendations(ids, scores[: len(ids)], *notes)


def _check_length(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise UserError(f"k={k} is not valid: it must be a whole number, at least 1.")
