import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.core.event_columns import Coding
from seqrec_dist.core.ragged import Ragged, offsets_of
from seqrec_dist.data.type_returns import ReturnCounts
from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from tests.shops import grocer_log, shop_log
from tests.support import item_ids, resolved, stored_users

LOG = """user,item,time,Event Type,price,store_id,value
u,a,1,view,"1,5",7,1
u,a,1,Buy,2,7,3
u,a,1,buy,2,7,3
u,b,2,view,NA,8,
u,c,3,view,4,7.0,0
u,b,4,buy,5,,2
u,d,5,view,6,8,1
"""


def prepared_user(tmp_path, *arguments):
    (tmp_path / "log.csv").write_text(LOG)
    dataset = prepare(f"data.path={tmp_path / 'log.csv'}", *arguments, out=tmp_path / "data")
    (user,) = stored_users(dataset)
    return dataset.manifest, user | {"items": "".join(item_ids(dataset)[item] for item in user["items"])}


@pytest.mark.parametrize("ties", ["file", "shuffle"])
def test_a_view_and_a_purchase_in_one_second_are_two_events_and_the_second_is_no_target(tmp_path, ties):
    manifest, user = prepared_user(tmp_path, f"data.ties={ties}")
    assert (user["items"], manifest.types) == ("aabcbd", ["view", "buy"])
    assert (user["types"], user["weights"]) == ([1, 2, 1, 1, 2, 1], [1, 0, 1, 1, 1, 1])
    assert (user["train_events"], user["test_start"]) == (4, 5)


def test_named_targets_are_the_only_ones_and_are_held_out(tmp_path):
    _, user = prepared_user(tmp_path, "data.targets=BUY")
    assert (user["weights"], user["train_events"], user["test_start"]) == ([0, 1, 0, 0, 1, 0], 1, 4)


def test_weights_by_type_and_from_a_column_multiply(tmp_path):
    manifest, user = prepared_user(
        tmp_path, "data.targets=[view,buy]", "data.type_weights.buy=10", "data.weight=value", "data.split=none"
    )
    assert user["weights"] == [1, 30, 1, 0, 20, 1]
    assert (manifest.train_targets, manifest.mean_weight) == (4, 13)


def test_features_are_numbers_unless_they_are_text_or_named_like_ids(tmp_path):
    manifest, user = prepared_user(tmp_path, "data.event_features=[Price,store_id]", "data.event=none")
    assert manifest.codings["feature:store_id"] == Coding(["7", "8"])
    assert manifest.codings["feature:price"].quantiles[0] == 1.5
    np.testing.assert_equal(user["feature:price"], [1.5, np.nan, 4, 5, 6])
    assert user["feature:store_id"] == [1, 2, 1, 0, 2]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("data.targets=purchase", "names purchase.*The types are: view, buy"),
        ("data.type_weights.cart=2", "names cart"),
        ("data.type_weights.buy=-1", "from 0 on"),
        ("data.weight=Event Type", "has 'Buy', which is no weight"),
        ("data.event=kind", "no event column named kind"),
        ("data.event_features=item", "holds the log's users or items"),
    ],
)
def test_mistakes_are_refused_by_name(tmp_path, argument, message):
    with pytest.raises(UserError, match=message):
        prepared_user(tmp_path, argument)


@pytest.mark.parametrize(
    "prices", ["0.5|1,200.25|3,000", "0,5|1.200,25|3.000", "0,5|1 200,25|3000", "5e-1|1200.25|3000.0"]
)
def test_numbers_are_read_in_any_usual_spelling(tmp_path, prices):
    log = pd.DataFrame({"user": 1, "item": [1, 2, 3], "price": prices.split("|")})
    (user,) = stored_users(prepare(log, "data.event_features=price", "data.weight=price", out=tmp_path))
    assert user["feature:price"] == user["weights"] == [0.5, 1200.25, 3000]


def test_a_word_among_numbers_is_refused_unless_they_are_categories(tmp_path):
    log = pd.DataFrame({"user": 1, "item": [1, 2, 3], "size": ["38", "40", "XL"]})
    with pytest.raises(UserError, match=r"mostly numbers, but also 'XL'.*size:category"):
        prepare(log, "data.event_features=size", out=tmp_path)
    for some in (log, log[:2]):
        manifest = prepare(some, "data.event_features=[Size:category]", out=tmp_path).manifest
        assert manifest.codings == {"feature:size": Coding(list(some["size"]))}


def test_a_column_with_many_values_is_no_type_unless_it_is_named(tmp_path):
    log = pd.DataFrame({"user": np.arange(200) // 4, "item": np.arange(200) % 7, "event": np.arange(200)})
    assert not prepare(log, out=tmp_path / "found").manifest.codings
    with pytest.raises(UserError, match="200 values, and the limit for event types is 64"):
        prepare(log, "data.event=event", out=tmp_path / "named")
    with pytest.raises(UserError, match="needs event types"):
        prepare(log.iloc[:, :2], "data.targets=buy", out=tmp_path / "none")


def test_types_may_stand_in_lists_beside_the_items(tmp_path):
    log = pd.read_json(io.StringIO('[{"user": 1, "items": [5, 5, 6], "action": ["view", "buy", "view"]}]'))
    assert stored_users(prepare(log, out=tmp_path))[0]["types"] == [1, 2, 1]


@pytest.mark.parametrize("names", [{}, {"view": "purchase", "purchase": "view"}], ids=["true names", "swapped"])
@pytest.mark.parametrize("named", [False, True])
def test_what_is_excluded_follows_from_what_users_do_and_not_from_a_name(tmp_path, names, named):
    purchase = names.get("purchase", "purchase")
    for log, expected in ((shop_log(), [purchase]), (grocer_log(), [])):
        targets = [f"data.targets={purchase}"] * named
        manifest = prepare(log.replace({"event": names}), *targets, out=tmp_path / str(len(expected))).manifest
        settings = resolved(manifest).eval
        assert (settings.exclude_seen, settings.exclude_types) == (False, expected)
        assert resolved(manifest, "eval.exclude_seen=false").eval.exclude_types == []


@given(st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.booleans()), min_size=1), min_size=1))
def test_returns_are_counted_as_a_loop_would(users):
    (order, returning, shares), repeats = np.zeros((3, 3, 3)), np.zeros(3)
    for events in users:
        own = np.zeros((3, 3))
        for place, (item, kind, is_target) in enumerate(events):
            had = list({earlier for same, earlier, _ in events[:place] if same == item})
            order[had, kind] += kind not in had
            own[had, kind] += is_target
        returning += own > 0
        for kind in {kind for _, kind, _ in events}:
            typed = [item for item, same, _ in events if same == kind]
            repeats[kind] += 1 - len(set(typed)) / len(typed)
        shares += own / max(sum(is_target for *_, is_target in events), 1)
    items, kinds, is_target = np.array([event for events in users for event in events]).T
    histories = Ragged(items, offsets_of(np.array(list(map(len, users)))), {"types": kinds})
    found = ReturnCounts.of(histories, is_target > 0, 3)
    np.testing.assert_allclose([found.order, found.returning, found.shares], [order, returning, shares])
    np.testing.assert_allclose(found.repeats, repeats)
