import numpy as np
import pytest
from scipy import stats

from seqrec_dist.evaluation import analyses
from seqrec_dist.evaluation.metrics import Ranked


def ranked(ranks):
    return Ranked({"full": ranks}, np.arange(len(ranks)))


def test_cohorts_split_the_users_by_their_events_zero_included():
    ranks, events = ranked(np.array([1, 20, 2, np.inf, 1])), np.array([0, 0, 5, 4, 4000])
    found = analyses.by_cohort(ranks, analyses.cohorts_by_events(events), [10])
    assert {label: (c["full"]["users"], c["full"]["hr@10"]) for label, c in found.items()} == {
        "0": (2, 0.5),
        "4-5": (2, 0.5),
        "101+": (1, 1),
    }


def test_intervals_and_the_paired_test_agree_with_scipy():
    random = np.random.default_rng(0)
    ours = random.integers(1, 50, 3000).astype(float)
    theirs = (ours + random.integers(-2, 4, 3000)).clip(1)
    interval = analyses.intervals(ranked(ours), [10])["full"]["mrr"]
    assert interval == pytest.approx(stats.ttest_1samp(1 / ours, 0).confidence_interval(), rel=1e-3)
    result, expected = (
        analyses.compare(ranked(ours), ranked(theirs), [10])["full"]["mrr"],
        stats.ttest_rel(1 / ours, 1 / theirs),
    )
    assert result.p == pytest.approx(expected.pvalue, rel=0.02)
    assert result.interval == pytest.approx(expected.confidence_interval(), abs=1e-5)


def test_only_a_true_difference_is_called_real():
    random = np.random.default_rng(0)

    def real(shift, users=500):
        ours, theirs = random.integers(1, 30, (2, users)).astype(float)
        return analyses.compare(ranked(ours), ranked(theirs + shift), [10])["full"]["hr@10"].real

    assert 2 <= sum(real(0) for _ in range(200)) <= 20
    assert real(6)
    assert not real(100, users=3)


def test_a_users_many_targets_narrow_the_interval_no_more_than_one():
    ranks = np.random.default_rng(0).integers(1, 50, 300).astype(float)
    tenfold = Ranked({"full": np.repeat(ranks, 10)}, np.repeat(np.arange(300), 10), "each")
    assert analyses.intervals(tenfold, [])["full"]["mrr"] == pytest.approx(
        analyses.intervals(ranked(ranks), [])["full"]["mrr"]
    )
