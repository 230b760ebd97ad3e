"""Chooses on the validation split how much an item's likeness to the history counts, and how new items are scored."""

from dataclasses import replace
from functools import cache

from seqrec_dist.data.loading.view import View
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.models.adjustment import Likeness
from seqrec_dist.ranking.scorer import Scorer

_WEIGHTS = (0.0, 1.5, 3.0, 4.5, 6.0, 9.0, 13.0)
# Less is known of a new item, so its likeness counts for more. The first offset about makes up for that.
_MORE_FOR_NEW, _OFFSETS, _LEFT_OUT = 4.5, (-3.5, -4.0, -4.5, -5.5, -7.0, -10.0), -100.0
_USERS, _FEWEST_USERS = 8000, 100
# A weight that falls this far short of the best ends the search.
_CLEARLY_WORSE = 0.99
# The share of the metric that new items may cost. The validation split cannot show what they will gain once they sell.
_COST_OF_NEW_ITEMS = 0.02


def fit_likeness(scorer: Scorer, view: View, settings: EvalSettings) -> Likeness | None:
    """None if too few targets tell. All workers call this together."""
    sample = replace(settings, max_users=min(settings.max_users or _USERS, _USERS))
    rounds = Rounds(view, "valid", ["full"], sample, scorer.group, scorer.columns)
    if len(rounds) < _FEWEST_USERS:
        return None

    @cache
    def metric(weight: float, offset: float = _LEFT_OUT) -> float:
        ranked = rank_all(ModelRanker(scorer.with_likeness(Likeness(weight, weight + _MORE_FOR_NEW, offset))), rounds)
        return ranked.summary(settings.all_cutoffs)["full"][settings.metric]

    best = _WEIGHTS[0]
    for weight in _WEIGHTS[1:]:
        if metric(weight) < _CLEARLY_WORSE * metric(best):
            break
        best = max(best, weight, key=metric)
    affordable = (offset for offset in _OFFSETS if metric(best, offset) >= (1 - _COST_OF_NEW_ITEMS) * metric(best))
    return Likeness(best, best + _MORE_FOR_NEW, next(affordable, _LEFT_OUT))
