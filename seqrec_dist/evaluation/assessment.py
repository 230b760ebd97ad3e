"""Ranks a dataset's held-out events with a model and the baselines, for all that `metrics.json` reports."""

import numpy as np
import torch
from numpy.typing import NDArray

from seqrec_dist.data.loading.view import View
from seqrec_dist.evaluation import analyses
from seqrec_dist.evaluation.baseline_choice import baselines_for
from seqrec_dist.evaluation.baselines import baseline
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all, rank_with
from seqrec_dist.evaluation.examples import examples
from seqrec_dist.evaluation.metrics import Ranked
from seqrec_dist.evaluation.results import Analyses, Assessment, ByProtocol, Coverage
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.ranking.scorer import Scorer


def validate(scorer: Scorer, view: View, settings: EvalSettings) -> ByProtocol:
    """The model's metrics on the validation split. All workers call this together."""
    rounds = Rounds(view, "valid", settings.protocols, settings, scorer.group, scorer.columns)
    return rank_all(ModelRanker(scorer), rounds).summary(settings.all_cutoffs)


def assess(
    scorer: Scorer, view: View, settings: EvalSettings, step: int, valid: ByProtocol
) -> tuple[Assessment, Ranked]:
    """The report on the model of this `step`, and its ranks on the test split. All workers call this together."""
    group, cutoffs = scorer.group, settings.all_cutoffs
    rounds = Rounds(view, "test", settings.protocols, settings, group, scorer.columns)
    model = ModelRanker(scorer, set() if "full" in settings.protocols else None, cutoffs[-1])
    names = baselines_for(settings, view.dataset.manifest)
    ranked = dict.fromkeys(("model", *names), Ranked({}, np.zeros(0, np.int64)))
    details = repeat_share = None
    if len(rounds):
        without_negatives = Rounds(view, "test", [], settings, group)
        baselines = {name: baseline(name, view, without_negatives, group) for name in names}
        ranked = rank_with({"model": model} | baselines, rounds)
        cohorts = _cohorts(scorer, view, without_negatives)
        repeat_share = float(cohorts["by_repeat"]["repeated"].mean())
        if not repeat_share:
            del cohorts["by_repeat"]
        by_cohort = {
            kind: {who: analyses.by_cohort(some, members, cutoffs) for who, some in ranked.items()}
            for kind, members in cohorts.items()
        }
        coverage = None if model.listed is None else Coverage(model.list_length, len(model.listed) / scorer.num_items)
        shown = examples(scorer, view, rounds)
        details = Analyses(analyses.intervals(ranked["model"], cutoffs), coverage=coverage, examples=shown, **by_cohort)
    assessment = Assessment(
        valid=valid,
        test=ranked["model"].summary(cutoffs),
        baselines={name: ranked[name].summary(cutoffs) for name in names},
        exclude_seen=settings.exclude_seen,
        max_users=settings.max_users,
        analyses=details,
        comparison=None,
        step=step,
        repeat_share=repeat_share,
        targets=rounds.targets,
        exclude_types=settings.exclude_types or None,
        new_items=group.total(int(scorer.content.rows[:, -1].sum()))[0] if scorer.content else None,
    )
    return assessment, ranked["model"]


def _cohorts(scorer: Scorer, view: View, rounds: Rounds) -> dict[str, dict[str, NDArray[np.bool_]]]:
    """The targets of each cohort, by the field of `Analyses` that reports it."""
    facts = [(r.users, r.train_events, np.where(r.unknown, -1, r.targets), r.repeated, r.types) for r in rounds.each()]
    users, *others = map(np.concatenate, zip(*facts, strict=True))
    user_events, targets, repeated, types = (values[np.argsort(users, kind="stable")] for values in others)
    owned = (targets >= scorer.owned.start) & (targets < scorer.owned.stop)
    target_events = np.zeros(len(targets), np.int64)
    target_events[owned] = view.catalog.train_counts(scorer.owned)[targets[owned] - scorer.owned.start]
    cohorts = {
        "by_user_events": analyses.cohorts_by_events(user_events),
        "by_target_events": analyses.cohorts_by_events(scorer.group.sum(torch.from_numpy(target_events)).numpy()),
        "by_repeat": {"repeated": repeated, "new": ~repeated},
    }
    if len(names := view.dataset.manifest.types) > 1:
        cohorts["by_type"] = {name: types >> np.uint64(bit) & np.uint64(1) > 0 for bit, name in enumerate(names)}
    return cohorts
