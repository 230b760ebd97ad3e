"""Ranks a dataset's held-out events with a model and the baselines, for all that `metrics.json` reports."""

import numpy as np
import torch
from numpy.typing import NDArray

from seqrec_dist.core.ragged import Ints
from seqrec_dist.data.loading.view import View
from seqrec_dist.evaluation import analyses
from seqrec_dist.evaluation.baseline_choice import baselines_for
from seqrec_dist.evaluation.baselines import baseline
from seqrec_dist.evaluation.evaluator import ModelRanker, Ranks, rank_all, rank_with, summarise
from seqrec_dist.evaluation.results import Analyses, Assessment, Coverage
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.ranking.scorer import Scorer


def assess(scorer: Scorer, view: View, settings: EvalSettings, step: int) -> tuple[Assessment, Ranks]:
    """The report on the model of this `step`, and its ranks on the test split. All workers call this together."""
    group, cutoffs, times = scorer.group, settings.all_cutoffs, scorer.model.settings.reads_times
    valid = rank_all(ModelRanker(scorer), Rounds(view, "valid", settings.protocols, settings, group, times))
    rounds = Rounds(view, "test", settings.protocols, settings, group, times)
    model = ModelRanker(scorer, set() if "full" in settings.protocols else None, cutoffs[-1])
    names = baselines_for(settings, view.dataset.manifest)
    ranks: dict[str, Ranks] = {name: {} for name in ("model", *names)}
    details = repeat_share = None
    if len(rounds):
        without_negatives = Rounds(view, "test", [], settings, group)
        baselines = {name: baseline(name, view, without_negatives, group) for name in names}
        ranks = rank_with({"model": model} | baselines, rounds)
        user_events, target_events, repeated = _facts_of_users(scorer, view, without_negatives)
        repeat_share = float(repeated.mean())
        by_user, by_target = (
            {who: analyses.by_cohort(ranked, events, cutoffs) for who, ranked in ranks.items()}
            for events in (user_events, target_events)
        )
        coverage = None if model.listed is None else Coverage(model.list_length, len(model.listed) / scorer.num_items)
        details = Analyses(analyses.intervals(ranks["model"], cutoffs), by_user, by_target, coverage)
    assessment = Assessment(
        valid=summarise(valid, cutoffs),
        test=summarise(ranks["model"], cutoffs),
        baselines={name: summarise(ranks[name], cutoffs) for name in names},
        exclude_seen=settings.exclude_seen,
        max_users=settings.max_users,
        analyses=details,
        comparison=None,
        step=step,
        repeat_share=repeat_share,
    )
    return assessment, ranks["model"]


def _facts_of_users(scorer: Scorer, view: View, rounds: Rounds) -> tuple[Ints, Ints, NDArray[np.bool_]]:
    """The number of training events of each user and of each user's target, and whether that is a repeat."""
    users = [(some.train_events, np.where(some.unknown, -1, some.targets), some.repeated) for some in rounds.each()]
    user_events, targets, repeated = map(np.concatenate, zip(*users, strict=True))
    owned = (targets >= scorer.owned.start) & (targets < scorer.owned.stop)
    target_events = np.zeros(len(targets), np.int64)
    target_events[owned] = view.catalog.train_counts(scorer.owned)[targets[owned] - scorer.owned.start]
    return user_events, scorer.group.sum(torch.from_numpy(target_events)).numpy(), repeated
