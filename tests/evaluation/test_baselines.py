"""Each baseline against its definition with a score for every item, and what is said when one wins."""

import re

import numpy as np
import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.data.loading.view import View
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.baselines import baseline
from seqrec_dist.evaluation.evaluator import rank_all
from seqrec_dist.evaluation.rounds import Rounds
from seqrec_dist.evaluation.settings import BASELINES, EvalSettings
from tests.support import TINY, prepared, stored_users

DAY, ITEMS = 86_400, 40


@pytest.fixture(scope="module", params=[30, 400], ids=["a month", "a year"])
def dataset(request, tmp_path_factory):
    random, file = np.random.default_rng(0), tmp_path_factory.mktemp("baselines") / "log.csv"
    users = np.repeat(np.arange(80), random.integers(1, 25, 80))
    times = 1_700_000_000 + random.choice(request.param * DAY, len(users), replace=False)
    pd.DataFrame({"user": users, "item": random.integers(ITEMS, size=len(users)), "time": times}).to_csv(
        file, index=False
    )
    return prepared(file)


def scores_by_definition(name, dataset):
    """A function from a history to each item's score, to which a share of its popularity is added."""
    counts, recent, near = np.zeros(ITEMS), np.zeros(ITEMS), np.zeros((ITEMS, ITEMS))
    rows = [(row["items"][: row["train_events"]], row["times"][: row["train_events"]]) for row in stored_users(dataset)]
    span = np.ptp([time for row in stored_users(dataset) for time in row["times"]]) / 10**9
    since = max(times[-1] for _, times in rows) // 10**9 - min(14 * DAY, span / 10)
    for items, times in rows:
        np.add.at(counts, items, 1)
        np.add.at(recent, items, np.array(times) // 10**9 >= since)
        for distance in range(1, min(len(items), 11)):
            np.add.at(near, (items[:-distance], items[distance:]), distance**-0.5)

    def repeat(history):
        return np.array(
            [max((at + 1 for at, own in enumerate(history) if own == item), default=0) for item in range(ITEMS)]
        )

    def pctm(history):
        return sum(0.6**age * np.log1p(near[item]) for age, item in enumerate(history[::-1]))

    return lambda history: {"recent": lambda _: recent, "repeat": repeat, "pctm": pctm}[name](history) + counts / 1e7


def ranks_of(group, dataset, name, exclude_seen):
    view = View.own(dataset)
    rounds = Rounds(view, "test", ["full", "sampled5"], EvalSettings(exclude_seen=exclude_seen), group)
    return rank_all(baseline(name, view, rounds, group), rounds).ranks


@pytest.mark.parametrize("exclude_seen", [True, False])
@pytest.mark.parametrize("name", ["recent", "repeat", "pctm"])
def test_a_baseline_ranks_as_its_definition_does(dataset, name, exclude_seen):
    score, found = scores_by_definition(name, dataset), ranks_of(Group(), dataset, name, exclude_seen)
    rounds = Rounds(View.own(dataset), "test", ["sampled5"], EvalSettings(exclude_seen=exclude_seen), Group())
    ((round_,), slack) = rounds.each(), 5e-3 * (name == "pctm")  # which rounds its weights
    for user, target in enumerate(round_.targets):
        history = round_.histories.lists(user, user + 1).values.tolist()
        scores, drawn = score(history), round_.negatives["sampled5"][user]
        rivals = np.setdiff1d(np.arange(ITEMS), [target, *history * exclude_seen])
        for protocol, among in (("full", rivals), ("sampled5", drawn[drawn >= 0])):
            fewest, most = (1 + (scores[among] >= scores[target] + margin).sum() for margin in (slack, -slack))
            missed = exclude_seen and target in history
            assert found[protocol][user] == np.inf if missed else fewest <= found[protocol][user] <= most


@pytest.mark.parametrize("name", BASELINES)
def test_any_number_of_workers_gives_the_same_ranks(workers, dataset, name):
    for ranks in workers.run(3, ranks_of, dataset, name, False):
        np.testing.assert_equal(ranks, ranks_of(Group(), dataset, name, False))


def test_the_terminal_and_the_report_say_when_a_baseline_wins(tmp_path, capsys):
    users = np.repeat(np.arange(60), 6)
    log = pd.DataFrame({"user": users, "item": users, "time": 1_700_000_000 + np.arange(len(users))})
    metrics = seqrec_dist.fit(log, *TINY, "train.max_steps=1", "model.tied=false", dir=tmp_path).metrics
    assert list(metrics["baselines"]) == list(BASELINES)
    assert metrics["baselines"]["repeat"]["full"]["hr@1"] == 1
    verdict, page = (
        "The repeat baseline beats the model: test full ndcg@10 1.0000",
        (tmp_path / "report.html").read_text(),
    )
    assert verdict in capsys.readouterr().out
    assert verdict in page
    assert set(re.findall(r'class="best">([\d.]+)', page)) == {"1.0000"}


def test_the_baselines_can_be_chosen_but_recent_needs_times(small_log, tmp_path):
    log = pd.read_csv(small_log).iloc[:, :2]
    with pytest.raises(UserError, match="recent, which needs times"):
        seqrec_dist.fit(log, *TINY, "eval.baselines=[recent]", dir=tmp_path / "refused")
    for name, chosen in (("null", ["popularity", "markov", "pctm"]), ("[pctm]", ["pctm"]), ("[]", [])):
        run = seqrec_dist.fit(
            log, *TINY, "train.max_steps=1", f"eval.baselines={name}", dir=tmp_path / str(len(chosen))
        )
        assert list(run.metrics["baselines"]) == chosen
