from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.data import dataset as stored
from seqrec_dist.data.dataset import Reader
from seqrec_dist.data.loading import lanes
from seqrec_dist.data.loading.prefetch import prefetch
from seqrec_dist.data.loading.sequences import Sequences
from tests.support import prepared, stored_users, write_log


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    random = np.random.default_rng(0)
    histories = [random.integers(0, 500, random.integers(1, 9)) for _ in range(700)]
    return prepared(write_log(tmp_path_factory.mktemp("lanes") / "log.csv", histories))


def epoch(dataset, count, batch_size, stretch, rank=0, size=1, number=0, first_step=0, max_len=50, windows=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "STRETCH_EVENTS", stretch)
        shares = lanes.Lanes(
            Sequences(Reader(dataset, "train"), max_len, windows), count, batch_size, 0, rank, size
        ).epoch(number, first_step)
        return [[tuple(s.events.lists(i, i + 1).values) for i in range(len(s.users))] for s in shares]


@given(st.integers(1, 40), st.integers(0, 60), st.integers(2, 5), st.sampled_from([300, 10**6]))
def test_each_user_trains_once_in_the_same_step_for_any_worker_count(dataset, count, extra, size, stretch):
    batch_size = count + extra
    alone = epoch(dataset, count, batch_size, stretch)
    expected = [tuple(row["items"][: row["train_events"]]) for row in stored_users(dataset) if row["train_events"] > 1]
    assert Counter(user for step in alone for user in step) == Counter(expected)
    assert len(alone) == -(-len(expected) // batch_size)
    assert all(alone), "no step is empty"

    shares = [epoch(dataset, count, batch_size, stretch, rank, size) for rank in range(size)]
    assert [[user for share in step for user in share] for step in zip(*shares, strict=True)] == alone
    assert epoch(dataset, count, batch_size, stretch, first_step=len(alone) // 2) == alone[len(alone) // 2 :]


@given(st.integers(1, 6), st.integers(1, 3), st.sampled_from([300, 10**6]))
def test_with_windows_every_next_item_is_a_target_once(dataset, max_len, size, stretch):
    shares = [epoch(dataset, 8, 20, stretch, rank, size, max_len=max_len, windows=True) for rank in range(size)]
    windows = [window for share in shares for step in share for window in step]
    training = [row["items"][: row["train_events"]] for row in stored_users(dataset)]
    assert Counter(pair for w in windows for pair in pairwise(w)) == Counter(p for t in training for p in pairwise(t))
    assert {len(window) for window in windows} <= set(range(2, max_len + 2))


def test_a_bots_windows_are_spread_over_the_steps(tmp_path):
    dataset = prepared(write_log(tmp_path / "log.csv", [np.arange(20_002) % 97, *[range(6)] * 50]))
    steps = epoch(dataset, 16, 16, 3000, max_len=10, windows=True)
    assert sum(len(window) - 1 for step in steps for window in step) == 19_999 + 50 * 3
    assert max(sum(map(len, step)) for step in steps) <= 17 * 11


def test_batches_stay_near_their_size_when_lanes_do_not_divide_it(dataset):
    assert {len(step) for step in epoch(dataset, 32, 45, 10**6)} <= set(range(38, 50))


def test_epochs_differ_in_who_shares_a_step(dataset):
    first, second = (epoch(dataset, 16, 32, 10**6, number=number) for number in (0, 1))
    assert max(len(set(a) & set(b)) for a in first for b in second) < 12


def test_a_worker_reads_about_its_own_row_groups_once(dataset, monkeypatch):
    read, original = [], Reader._read
    monkeypatch.setattr(stored.Reader, "_read", lambda self, groups: (read.extend(groups), original(self, groups)))
    epoch(dataset, 2, 16, stretch=300, rank=0, size=2)
    groups = len(Reader(dataset, "train").group_starts) - 1
    assert len(read) == len(set(read)) <= groups // 2 + 2 < groups


def test_prefetch_keeps_order_and_passes_errors_on():
    assert list(prefetch(iter(range(50)))) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        list(prefetch(1 / n for n in range(30, -1, -1)))


def test_workers_get_about_equal_numbers_of_targets(tmp_path):
    lengths = np.random.default_rng(0).geometric(0.1, 3000) + 3
    dataset = prepared(write_log(tmp_path / "log.csv", map(range, lengths)))
    events = np.array([[sum(map(len, step)) for step in epoch(dataset, 64, 128, 10**6, rank, 4)] for rank in range(4)])
    by_chance = lengths.std() * np.sqrt(32)
    assert (events - events.mean(1, keepdims=True)).std() < 0.6 * by_chance
