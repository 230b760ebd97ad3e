from dataclasses import replace

import ir_measures
import numpy as np
import pytest
import torch

from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.evaluation import rounds
from seqrec_dist.evaluation.assessment import assess
from seqrec_dist.evaluation.baselines import baseline
from seqrec_dist.evaluation.evaluator import ModelRanker, rank_all
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import EvalSettings
from seqrec_dist.models.model import build_model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops import device
from seqrec_dist.ranking import ranks
from seqrec_dist.ranking.scorer import Scorer
from seqrec_dist.tables.routes import shard_range
from seqrec_dist.tables.sharded import ShardedTable, initialise
from tests.support import prepared, stored_users, write_log

PROTOCOLS = ["full", "sampled10", "sampled100", "popular5"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Some users repeat items, and some have too few events to be evaluated."""
    random = np.random.default_rng(0)
    histories = [random.integers(0, 53, random.integers(1, 14)) for _ in range(150)]
    return prepared(write_log(tmp_path_factory.mktemp("ranking") / "log.csv", histories))


class Vectors(Scorer):
    """The query is a function of the last item and the length, so it shows which history was read."""

    def __init__(self, queries, keys, group):
        self.group, self.num_items, self.owned = group, len(keys), shard_range(len(keys), group)
        self._queries, self._keys = queries, keys[self.owned.start : self.owned.stop]

    def queries(self, histories, codings):
        return self._queries[(histories.values[histories.offsets[1:] - 1] + histories.lengths) % len(self._queries)]

    def keys(self, rows):
        return self._keys[rows]


def vectors(width=5, items=53):
    return torch.randn(2, items, width, generator=torch.Generator().manual_seed(0)).unbind()


def evaluate(group, dataset, queries, keys, split="test", **settings):
    settings = EvalSettings(**{"exclude_seen": True, "cutoffs": [1, 5, 10, 17]} | settings)
    with pytest.MonkeyPatch.context() as patch:  # several rounds and tiles, none of them full at the end
        patch.setattr(rounds, "ROUND_USERS", 61)
        patch.setattr(device, "CPU_SIZES", replace(device.CPU_SIZES, ranked_queries=16, ranked_items=12))
        users = Rounds(View.own(dataset), split, PROTOCOLS, settings, group)
        return rank_all(ModelRanker(Vectors(queries, keys, group)), users).summary(settings.cutoffs)


def outside_metrics(dataset, scores_after, held_out, exclude_seen):
    relevant, run = {}, {}
    for row in stored_users(dataset):
        if len(row["items"]) >= 3:
            history, target = row["items"][:-held_out], row["items"][-held_out]
            relevant[row["user_id"]] = {str(target): 1}
            # The library ranks equal scores by id, last first, so the target gets the id that loses ties.
            run[row["user_id"]] = {
                str(item) if item == target else f"x{item}": float(score)
                for item, score in enumerate(scores_after(history))
                if not (exclude_seen and item in history)
            }
    names = {"mrr": ir_measures.RR} | {f"hr@{k}": ir_measures.R @ k for k in (1, 5, 10, 17)}
    names |= {f"ndcg@{k}": ir_measures.nDCG @ k for k in (1, 5, 10, 17)}
    values = ir_measures.pytrec_eval.calc_aggregate(names.values(), relevant, run)
    return {name: values[measure] for name, measure in names.items()} | {"users": len(run)}


@pytest.mark.parametrize(("split", "held_out"), [("valid", 2), ("test", 1)])
@pytest.mark.parametrize("exclude_seen", [True, False])
def test_full_metrics_equal_an_outside_librarys(dataset, split, held_out, exclude_seen):
    queries, keys = vectors()
    expected = outside_metrics(dataset, lambda h: keys @ queries[(h[-1] + len(h)) % 53], held_out, exclude_seen)
    metrics = evaluate(Group(), dataset, queries, keys, split, exclude_seen=exclude_seen)
    assert metrics["full"] == pytest.approx(expected)
    if exclude_seen:  # more negatives than the catalog has are all the unseen items
        assert metrics["sampled100"] == pytest.approx(expected)
        assert metrics["sampled10"]["hr@5"] > 2 * expected["hr@5"]


@pytest.mark.parametrize("markov", [False, True])
@pytest.mark.parametrize("exclude_seen", [True, False])
def test_baselines_count_training_events_only_and_lose_their_ties(dataset, markov, exclude_seen):
    counts, transitions = np.zeros(53), np.zeros((53, 53))
    for row in stored_users(dataset):
        training = row["items"][: -2 if len(row["items"]) > 2 else None]
        np.add.at(counts, training, 1)
        np.add.at(transitions, (training[:-1], training[1:]), markov)
    expected = outside_metrics(dataset, lambda history: 1000 * transitions[history[-1]] + counts, 1, exclude_seen)
    view, group = View.own(dataset), Group()
    users = Rounds(view, "test", PROTOCOLS, EvalSettings(exclude_seen=exclude_seen), group)
    ranker = baseline("markov" if markov else "popularity", view, users, group)
    metrics = rank_all(ranker, users).summary([1, 5, 10, 17])
    assert metrics["full"] == pytest.approx(expected)
    assert not exclude_seen or metrics["sampled100"] == pytest.approx(expected)


@pytest.mark.parametrize("width", [1, 7, 50, 66, 300])
def test_a_constant_scorer_gets_no_credit(dataset, width):
    queries, keys = vectors(width)
    metrics = evaluate(Group(), dataset, queries, keys[:1].repeat(53, 1), exclude_seen=False)
    assert metrics["full"]["mrr"] == pytest.approx(1 / 53)
    assert metrics["sampled10"]["mrr"] == pytest.approx(1 / 11)
    assert [metrics[protocol]["hr@10"] for protocol in PROTOCOLS[:3]] == [0, 0, 0]


@pytest.mark.parametrize("broken", ["queries", "keys"])
def test_a_nan_scorer_gets_no_credit(dataset, broken):
    queries, keys = vectors()
    (queries if broken == "queries" else keys).fill_(torch.nan)
    metrics = evaluate(Group(), dataset, queries, keys)
    assert {value for protocol in metrics.values() for name, value in protocol.items() if name != "users"} == {0}


def test_a_rival_with_a_nan_score_ranks_ahead():
    scorer = Vectors(None, torch.tensor([[3.0], [torch.nan], [1.0]]), Group())
    assert ranks.sampled_ranks(scorer, torch.ones(1, 1), np.array([0]), np.array([[1, 2]])).tolist() == [2]


def evaluate_model(group, dataset, name, most):
    model = build_model(ModelSettings(name, dim=8, max_len=5))
    table = ShardedTable(53, model.table_width, group)
    initialise(table, 0)
    settings = EvalSettings(exclude_seen=True, max_users=most)
    return assess(Scorer(model, table), View.own(dataset), replace(settings, protocols=PROTOCOLS), 0, {})[0]


@pytest.mark.parametrize(("name", "most"), [("sasrec", None), ("dt4sr", 37), ("sasrec", 2)])
def test_any_number_of_workers_gives_the_same_metrics(workers, dataset, name, most):
    (expected,) = workers.run(1, evaluate_model, dataset, name, most)
    assert expected.test["full"]["users"] == (most or sum(len(row["items"]) >= 3 for row in stored_users(dataset)))
    for size in (2, 3):
        assert workers.run(size, evaluate_model, dataset, name, most) == [expected] * size
