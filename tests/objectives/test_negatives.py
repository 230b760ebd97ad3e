import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.data.loading.sequences import SequenceBatch
from seqrec_dist.objectives import negatives
from tests.core.test_ragged import ragged

HISTORIES = st.lists(st.lists(st.integers(0, 29), min_size=1, max_size=40), min_size=1, max_size=6)


def draw(histories, count, catalog, seed=1, latest=4000):
    events, users = ragged([history[-latest:] for history in histories]), np.arange(len(histories))
    return negatives.per_position(SequenceBatch(users, events, users, ragged(histories).distinct), count, catalog, seed)


@given(HISTORIES, st.integers(0, 2**40))
def test_training_negatives_lie_outside_all_of_the_users_training_events(histories, seed):
    owners = [history for history in histories for _ in history[-5:][1:]]
    for history, row in zip(owners, draw(histories, 5, 31, seed, latest=5).tolist(), strict=True):
        assert set(row) <= set(range(31)) - set(history)


def test_training_negatives_are_uniform_and_differ_by_position():
    drawn = draw([[1, 4, 4, 7] * 1000], 3, 8)
    np.testing.assert_allclose(
        np.bincount(drawn.ravel(), minlength=8) / drawn.size, [0.2, 0, 0.2, 0.2, 0, 0.2, 0.2, 0], atol=0.015
    )


def test_a_user_who_has_seen_everything_draws_from_the_catalog():
    assert set(draw([[0, 1, 2]], 50, 3).ravel()) == {0, 1, 2}


@given(HISTORIES, st.integers(1, 40))
def test_evaluation_negatives_are_distinct_unseen_and_independent_of_other_users(histories, count):
    users = np.arange(len(histories))
    drawn = negatives.distinct_unseen(ragged(histories).distinct(), users, count, 30, seed=7)
    for user, history in enumerate(histories):
        real, unseen = drawn[user][drawn[user] >= 0].tolist(), set(range(30)) - set(history)
        assert len(real) == len(set(real)) == min(count, len(unseen))
        assert set(real) <= unseen
        alone = negatives.distinct_unseen(ragged([history]).distinct(), users[[user]], count, 30, seed=7)
        assert alone[0].tolist() == drawn[user].tolist()


@pytest.mark.parametrize("count", [4, 7], ids=["redrawn", "shuffled"])
def test_evaluation_negatives_are_uniform(count):
    drawn = negatives.distinct_unseen(ragged([[10]] * 20_000).distinct(), np.arange(20_000), count, 11, seed=0)
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / 20_000, count / 10, atol=0.015)


@pytest.mark.parametrize("giant", [0, 10**6], ids=["drawn", "raced"])
def test_popular_negatives_are_drawn_in_turn_in_proportion_to_their_counts(giant):
    counts, users = np.array([giant, 1, 3, 0, 6]), np.arange(4000)
    drawn = negatives.popular_unseen(ragged([[0]] * 4000), users, 2, np.cumsum([0, *counts]), seed=0)
    share = np.array([0, 0.1, 0.3, 0, 0.6])
    expected = share[:, None] * share / (1 - share[:, None]) * (1 - np.eye(5))
    np.testing.assert_allclose(np.bincount(drawn @ [5, 1], minlength=25).reshape(5, 5) / 4000, expected, atol=0.025)
    everything = negatives.popular_unseen(ragged([[0]]), users[:1], 5, np.cumsum([0, *counts]), seed=0)
    assert sorted(everything[0]) == [-1, -1, 1, 2, 4]
