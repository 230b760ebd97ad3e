import json

import numpy as np
import pandas as pd
import pytest
import torch

import seqrec_dist
from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.core.ragged import Ragged
from seqrec_dist.core.storage import Location
from seqrec_dist.data.loading.view import View
from seqrec_dist.evaluate import evaluate
from seqrec_dist.evaluation.trends import item_columns
from seqrec_dist.prepare import prepare
from seqrec_dist.ranking.own_items import own_features
from seqrec_dist.ranking.ranks import full_ranks
from seqrec_dist.ranking.top_k import top_k
from tests.evaluation.test_evaluator import Vectors, vectors
from tests.shops import DAY, SMALL, START, fashion_log, per_user, shop_log
from tests.support import item_ids, metrics_of

PERIODS = ("data.split=time", "data.valid_cut=-14d", "data.cut=-7d", "eval.targets=all", "train.refit=false")


def adjustment_of(run):
    return SavedModel.open(Location.parse(run) / "model").adjustment


def test_served_lists_follow_the_fashion_while_the_tested_model_is_left_alone(tmp_path):
    log, end = fashion_log(trending=True, days=165), START + 150 * DAY
    past, future = log[log.time < end], log[log.time >= end].groupby("user").item.agg(set)
    hits, metrics = {}, {}
    for trends in (True, False):
        run = seqrec_dist.fit(past, *SMALL, epochs=3, fit_trends=trends, dir=tmp_path / str(trends))
        lists = zip(sorted(set(past.user)), seqrec_dist.load(run).recommend(*per_user(past, "item")), strict=True)
        hits[trends], metrics[trends] = (
            sum(len(future.get(user, set()) & set(some)) for user, some in lists),
            run.metrics,
        )
    (for_a_stranger,) = seqrec_dist.load(tmp_path / "True").recommend([[]], k=3)
    assert set(for_a_stranger) <= set(past.item[past.time > end - 7 * DAY].value_counts().index[:6])
    assert hits[True] > 1.3 * hits[False]
    assert metrics[True] == metrics[False]


@pytest.mark.parametrize("seed", range(3))
def test_a_log_without_trends_gets_none(tmp_path, seed):
    run = seqrec_dist.fit(fashion_log(False, seed=seed), *SMALL, epochs=1 + seed, refit=False, dir=tmp_path)
    assert adjustment_of(run).trend == 0


def columns_of(group, dataset, before):
    return item_columns(View.own(dataset), group, before).numpy()


def test_an_items_columns_count_only_the_events_before_a_period(workers, tmp_path):
    log = fashion_log(trending=True, users=200)
    dataset = prepare(log, *PERIODS[:3], out=tmp_path)
    decay = np.ptp(log.time[log.time * 10**9 < dataset.manifest.cut]) / 40
    for before, cut in (("valid", dataset.manifest.valid_cut), ("test", dataset.manifest.cut)):
        earlier = log[log.time * 10**9 < cut]
        weights = np.exp((earlier.time - earlier.time.max()) / min(decay, 3.5 * DAY)).groupby(earlier.item)
        recent, total = (sums.reindex(item_ids(dataset), fill_value=0) for sums in (weights.sum(), weights.size()))
        expected = np.log([(recent + 0.3) / (total + 3), total + 3]).T
        np.testing.assert_allclose(np.concatenate(workers.run(2, columns_of, dataset, before)), expected, atol=1e-4)


def test_an_own_items_features_are_the_same_at_each_of_its_events():
    items, types, times = torch.tensor([[[-1, 7, 8, 7, 9]], [[0, 1, 1, 2, 1]], [[0, 0, 0, 3600, 10800]]])
    features = own_features(items, types, times, torch.zeros(1, 5, 3), num_types=2)[0, :, 3:]
    seven = [1, *np.log([2, 3, 2]), 1, *np.log([4, 2]), 1, *np.log([2, 1])]
    eight = [1, *np.log([3, 4, 1]), 1, *np.log([3, 2]), 0, 0, np.log(2)]
    np.testing.assert_allclose(features[1:4], [seven, eight, seven], rtol=1e-6)


def boosted_ranking(group, queries, keys, boosts, seen, targets, allowed):
    scorer = Vectors(queries, keys, group)
    ranks = full_ranks(scorer, queries, targets, seen.joined(Ragged.of_rows(targets[:, None])), boosts)
    return ranks.tolist(), top_k(scorer, queries, 7, seen, allowed[scorer.owned], boosts)[0].tolist()


@pytest.mark.parametrize("size", [1, 3])
def test_boosts_rank_and_list_as_if_they_were_added_to_all_scores(workers, size):
    (queries, keys), random = vectors(), np.random.default_rng(0)
    own, seen = (Ragged.of_rows(random.integers(53, size=(53, count))).distinct() for count in (20, 9))
    boosts = Ragged(own.values, own.offsets, {"boosts": random.normal(0, 3, len(own.values)).astype(np.float32)})
    targets, allowed = seen.nth_absent(np.arange(53), random.integers(40, size=53)), random.random(53) < 0.8
    scores = (queries @ keys.T).numpy()
    scores[own.owners, own.values] += boosts.columns["boosts"]
    scores[seen.owners, seen.values] = -np.inf
    ranks = (scores >= scores[np.arange(53), targets, None]).sum(1).tolist()
    lists = np.argsort(-np.where(allowed, scores, -np.inf))[:, :7].tolist()
    assert workers.run(size, boosted_ranking, queries, keys, boosts, seen, targets, allowed) == [(ranks, lists)] * size


def test_a_validation_period_teaches_that_carts_are_bought_on_any_number_of_workers(workers, tmp_path):
    shop_log(users=900, items=400).to_csv(tmp_path / "log.csv", index=False)
    arguments = [f"data.path={tmp_path / 'log.csv'}", *SMALL, *PERIODS, "data.targets=purchase", "train.epochs=1"]
    arguments += ["model.dropout=0", "eval.protocols=[full]"]
    for size in (1, 2):
        workers.train(size, tmp_path / str(size), *arguments)
    metrics, plain = metrics_of(tmp_path / "1"), json.loads((tmp_path / "1/history.jsonl").read_text())["valid"]
    assert metrics["valid"]["full"]["ndcg@10"] > 2 * plain["full"]["ndcg@10"]
    assert metrics["test"]["full"]["ndcg@10"] > metrics["baselines"]["repeat"]["full"]["ndcg@10"]
    assert metrics_of(tmp_path / "2")["test"]["full"] == pytest.approx(metrics["test"]["full"], abs=0.01)
    assert evaluate(f"run.dir={tmp_path / '1'}") == metrics


def test_counts_never_hold_the_targets_that_are_evaluated(tmp_path):
    """The tested model counts the validation period, whose events are targets under another split."""
    log = fashion_log(trending=True)
    run = seqrec_dist.fit(log, *SMALL, *PERIODS, epochs=1, dir=tmp_path / "run")
    plain = seqrec_dist.fit(log, *SMALL, *PERIODS, epochs=1, fit_trends=False, dir=tmp_path / "plain")
    assert run.metrics["test"]["full"]["ndcg@10"] > 1.3 * plain.metrics["test"]["full"]["ndcg@10"]
    ours, theirs = (evaluate(pd.DataFrame(log), "data.split=leave_one_out", run={"dir": each}) for each in (run, plain))
    assert ours["test"] == theirs["test"]
