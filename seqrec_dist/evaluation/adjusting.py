"""Fits an `Adjustment` to held-out targets, by the likelihood of a softmax over the adjusted scores."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core import randomness
from seqrec_dist.core.event_columns import TIMES
from seqrec_dist.core.ragged import Ints, Ragged, offsets_of
from seqrec_dist.data.loading.view import View
from seqrec_dist.evaluation.counting import recent_seconds
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all
from seqrec_dist.evaluation.rounds import Round, Rounds
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.evaluation.trends import item_columns
from seqrec_dist.models.adjustment import Adjustment
from seqrec_dist.objectives.losses import HIDDEN
from seqrec_dist.ranking.adjusted import FEATURES, RECENT_PRIOR, TOTAL_PRIOR, AdjustedScorer
from seqrec_dist.ranking.own_items import OWN_EVENTS
from seqrec_dist.ranking.ranks import candidate_scores
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.ranking.top_k import top_k

# About so many users take part, each with at most so many targets. Fewer than the least tell too little.
_USERS, _TARGETS_EACH, _FEWEST_USERS = 3000, 4, 30
# Besides the user's own items, a target meets the likeliest others and a sample of the rest.
_LIKELIEST, _SAMPLED = 48, 208
# Trends count if they raise twice the log-likelihood by this much, which chance does once in a thousand times.
_SIGNIFICANT = 11
# The prior's precision for each weight, in users. The model's own score keeps at least the weight after it.
_PRIOR, _LEAST_MODEL_WEIGHT = 0.05, 0.02


@dataclass(frozen=True)
class _Contests:
    """Targets with their rivals. The target is a row's first candidate, and the user's own items follow it.

    scored: [targets, candidates, 3], the model's score, trend and popularity. own: [targets, the first, features].
    offsets: [targets, candidates], the log of how many items a candidate stands for. weights: [targets], 1 per user.
    """

    scored: Tensor
    own: Tensor
    offsets: Tensor
    weights: Tensor

    def fit(self, features: Tensor) -> tuple[list[float], float]:
        """The likeliest weights of these features of every candidate, and then of `own`, with their log-likelihood."""
        weights = torch.zeros(features.shape[2] + self.own.shape[2], requires_grad=True)
        prior = torch.zeros_like(weights).index_fill(0, torch.tensor(0), 1)
        optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            shared, own = (weights + prior).split([features.shape[2], self.own.shape[2]])
            scores = features @ shared + self.offsets + F.pad(self.own @ own, (0, _LIKELIEST + _SAMPLED))
            total = (scores.logsumexp(1) - scores[:, 0]) @ self.weights + _PRIOR * weights.square().sum()
            return total / self.weights.sum()

        def with_gradient() -> Tensor:
            (weights.grad,) = torch.autograd.grad(value := loss(), weights)
            return value.detach()

        with torch.enable_grad():
            optimizer.step(with_gradient)
        return (weights + prior).tolist(), -float(loss() * self.weights.sum())


@torch.no_grad()
def fit_adjustment(
    scorer: Scorer, view: View, settings: EvalSettings, trends: bool, repeats: bool
) -> Adjustment | None:
    """The adjustment for this model, or None if too few targets tell. All workers call this together.

    A validation period decides all of it, and must gain by it. Without one only the trend is fitted, to the held-out
    targets of the log's last days, each from its user's events before those days.
    """
    manifest, group = view.dataset.with_span().manifest, scorer.group
    trends, repeats = (
        trends and manifest.span is not None,
        repeats and manifest.valid_period and not settings.exclude_seen,
    )
    if not (trends or repeats):
        return Adjustment()
    since = None
    if manifest.span and not manifest.valid_period:
        since = manifest.span[1] // 10**9 + 1 - int(recent_seconds(manifest))
    rounds = Rounds(view, "valid", [], replace(settings, max_users=None), group, [*scorer.columns, TIMES], since)
    if not len(rounds):
        return None
    probe = AdjustedScorer(scorer, Adjustment(trend=1), item_columns(view, group, "valid" if since is None else since))
    counts = offsets_of(view.catalog.train_counts() + 1)
    parts = [_contests(probe, round_, counts, repeats) for round_ in rounds.sample(_USERS, _TARGETS_EACH)]
    users = np.concatenate([np.zeros(0, np.int64), *(part[0] for part in parts)])
    targets_each = np.unique(users, return_counts=True)[1]
    if len(targets_each) < _FEWEST_USERS:
        return None

    order = np.argsort(users, kind="stable")
    _, scored, own, offsets = (torch.from_numpy(np.concatenate(some)[order]) for some in zip(*parts, strict=True))
    contests = _Contests(scored, own, offsets, torch.from_numpy(1 / np.repeat(targets_each, targets_each)).float())
    adjustment = group.gather(_fitted(contests, trends, manifest.valid_period) if group.leads else Adjustment())[0]
    if adjustment and manifest.valid_period:
        rounds = Rounds(view, "valid", settings.protocols[:1], settings, group, [*scorer.columns, TIMES])
        before, after = (
            rank_all(ModelRanker(each), rounds).summary(settings.all_cutoffs)[settings.protocols[0]][settings.metric]
            for each in (scorer, AdjustedScorer(scorer, adjustment, probe.item_columns))
        )
        return adjustment if after > before else Adjustment()
    return adjustment


def _fitted(contests: _Contests, trends: bool, popularity: bool) -> Adjustment:
    if not (trends and _has_trends(contests)):
        if not contests.own.shape[2]:
            return Adjustment()
        contests.scored[:, :, 1] = contests.own[:, :, 1] = 0
    weights, _ = contests.fit(contests.scored * torch.tensor([1, 1, popularity]))
    _, trend, popular, *own = (round(weight / max(weights[0], _LEAST_MODEL_WEIGHT), 4) for weight in weights)
    return Adjustment(trend, popular, own)


def _has_trends(contests: _Contests) -> bool:
    """Whether items with more recent events than their total explains are likelier.

    A model that misjudges popularity would gain from the trend's column on any log. So both fits have the popularity,
    and the trend of an item without recent events or with an even share of them.
    """
    _, trend, popularity = contests.scored.unbind(2)
    totals = popularity.exp() - TOTAL_PRIOR
    share = ((trend + popularity).exp() - RECENT_PRIOR).sum() / totals.sum().clamp(min=1)
    features = torch.cat([contests.scored, (share * totals + RECENT_PRIOR).log().unsqueeze(2)], dim=2)
    blind = replace(contests, own=contests.own.index_fill(2, torch.arange(contests.own.shape[2])[1:2], 0))
    (weights, with_trend), (_, without) = blind.fit(features), blind.fit(features[:, :, [0, 2, 3]])
    return weights[1] > 0 and 2 * (with_trend - without) > _SIGNIFICANT


def _contests(probe: AdjustedScorer, round_: Round, counts: Ints, repeats: bool) -> tuple[NDArray[Any], ...]:
    """The users of a round's targets that can be hit, and the fields of `_Contests` for those, but for the weights."""
    group, rows = probe.group, len(round_.targets)
    mine = probe.queries(round_.histories, round_.codings)
    queries, own = group.concatenate(mine, round_.sizes), round_.seen.cut(0, np.zeros(rows, np.int64))
    if repeats:
        own = Ragged.concatenate(group.gather(probe.own_items(round_.histories, round_.codings, mine)))
    width = OWN_EVENTS * repeats

    candidates = np.full((rows, 1 + width + _LIKELIEST + _SAMPLED), -1)
    candidates[:, 0], candidates[own.owners, 1 + own.places] = round_.targets, own.values
    taken = round_.excluded.joined(own)
    likeliest, _ = top_k(probe, queries, _LIKELIEST, taken)
    candidates[:, 1 + width : 1 + width + likeliest.shape[1]] = likeliest
    streams = randomness.bits(round_.users, round_.targets)[:, None]
    sampled = np.searchsorted(counts, randomness.below(counts[-1], streams, np.arange(_SAMPLED)), side="right") - 1
    candidates[:, -_SAMPLED:] = sampled

    offsets = np.zeros(candidates.shape, np.float32)
    offsets[:, -_SAMPLED:] = np.log(counts[-1] / _SAMPLED / (counts[sampled + 1] - counts[sampled]))
    taken = taken.joined(Ragged.of_rows(likeliest).where(likeliest.ravel() >= 0))
    offsets[:, -_SAMPLED:][taken.holds(np.arange(rows)[:, None], sampled)] = HIDDEN
    barred = round_.excluded.holds(own.owners, own.values)
    offsets[own.owners[barred], 1 + own.places[barred]] = HIDDEN
    offsets[candidates < 0] = HIDDEN

    features = np.zeros((rows, 1 + width, own.columns[FEATURES].shape[1] if repeats else 0), np.float32)
    if repeats:
        is_target = own.values == round_.targets[own.owners]
        features[own.owners, 1 + own.places] = own.columns[FEATURES]
        features[own.owners[is_target], 0] = own.columns[FEATURES][is_target]

    owned = (candidates >= probe.owned.start) & (candidates < probe.owned.stop)
    scored, kept = np.zeros((*candidates.shape, 3), np.float32), ~round_.missed
    scored[owned, 1:] = probe.item_columns.cpu().numpy()[candidates[owned] - probe.owned.start]
    scored = group.sum(torch.from_numpy(scored)).numpy()
    scored[:, :, 0] = candidate_scores(probe, queries, candidates).cpu().numpy() - scored[:, :, 1]
    return round_.users[kept], scored[kept], features[kept], offsets[kept]
