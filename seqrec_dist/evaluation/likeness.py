"""Chooses on the validation split how much an item's likeness to the history counts, and how new items are scored."""

from dataclasses import replace
from functools import cache

from seqrec_dist.data.loading.view import View
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.models.adjustment import Likeness
from seqrec_dist.ranking.scorer import Scorer

_WEIGHTS, _OFFSETS = (0.0, 1.5, 3.0, 4.5, 6.0, 9.0, 13.0), (0.0, -0.5, -1.0, -2.0, -4.0, -8.0)
_USERS, _FEWEST_USERS = 6000, 100
# The share of the metric that new items may cost. The validation split cannot show what they will gain once they sell.
_COST_OF_NEW_ITEMS = 0.02


def fit_likeness(scorer: Scorer, view: View, settings: EvalSettings) -> Likeness | None:
    """None if too few targets tell. All workers call this together."""
    sample = replace(settings, max_users=min(settings.max_users or _USERS, _USERS))
    rounds = Rounds(view, "valid", ["full"], sample, scorer.group, scorer.columns)
    if len(rounds) < _FEWEST_USERS:
        return None

    @cache
    def metric(weight: float, new_item: float) -> float:
        ranked = rank_all(ModelRanker(scorer.with_likeness(Likeness(weight, new_item))), rounds)
        return ranked.summary(settings.all_cutoffs)["full"][settings.metric]

    weight = _WEIGHTS[0]
    for higher in _WEIGHTS[1:]:
        if metric(higher, 0) <= metric(weight, 0):
            break
        weight = higher
    enough = (1 - _COST_OF_NEW_ITEMS) * metric(weight, _OFFSETS[-1])
    return Likeness(weight, next(offset for offset in _OFFSETS if metric(weight, offset) >= enough))
