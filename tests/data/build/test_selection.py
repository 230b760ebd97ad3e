from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrec_dist.data.build import ordering, selection
from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from seqrec_dist.train import train
from tests.data.logs.test_forms import read
from tests.support import TINY, assert_same_run, histories_of, history_of, item_ids, prepared, write_log

SHOP = """user,item,Event Type,rating,date,verified
u,a,view,10,28/12/2023,True
u,b,purchase,4.5,15/01/2024,False
u,c,it's,3,02/02/2024,True
u,d,purchase,NA,03/02/2024,
"""


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("rating >= 4", "ab"),
        ("rating>='4'", "ab"),
        ("4 <= rating", "ab"),
        ("rating between 3 and 5 and not item = c", "b"),
        ("rating in (3, 10)", "ac"),
        ("event_type = 'purchase'", "bd"),
        ("event_type=purchase", "bd"),
        ('"Event Type" == "purchase" & (RATING > 4)', "b"),
        ("`Event Type` not in ['view', 'it''s'] or item = a", "abd"),
        ("event_type like pur%", "bd"),
        ("verified", "ac"),
        ("verified = true and date >= 2024-01-01", "c"),
        ("verified is null", "d"),
        ("rating is not null and not (item = a || rating < 4)", "b"),
        ("item != 3", "abcd"),
        ("date between 2024-01-15 and 2024-02-02", "bc"),
        ("(" * 5000 + "item = a" + ")" * 5000, "a"),
    ],
    ids=lambda text: text[:60],
)
def test_a_filter_keeps_the_rows_that_meet_it(tmp_path, condition, kept):
    assert read(tmp_path, SHOP, f"data.filter={condition}") == {"u": list(kept)}


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("stars > 3", "names stars, which is not a column"),
        ("rating > item", "compares two columns"),
        ("rating > 99", "None of the 4 rows"),
        ("rating >", "ends too early"),
        ("item > 3", "compares item with a number, but it has the value a"),
        ("true); DROP VIEW log; --", "Cannot read data.filter"),
        ("(select 1 from read_text('x'))", "Cannot read data.filter"),
        ("not " * 60 + "verified", "nested more than 50 deep"),
        ("date > '2024-01'", "Give a date"),
        ("rating = null", "write rating is null"),
        ("true) , (false", "brackets"),
    ],
)
def test_a_bad_filter_is_refused(tmp_path, condition, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, SHOP, f"data.filter={condition}")


def test_a_filter_names_columns_without_a_header_by_number(tmp_path):
    text, columns = "u,a,4,buy\nu,b,1,view\nu,c,5,buy\n", ("data.user=1", "data.item=2")
    for condition in ("4 = buy", "column4 = buy", "3 >= 4"):
        assert read(tmp_path, text, *columns, f"data.filter={condition}") == {"u": ["a", "c"]}


@settings(max_examples=12)
@given(st.integers(0, 1000), st.integers(2, 4))
def test_the_k_core_equals_a_plain_loop(tmp_path_factory, seed, least):
    events = [tuple(row) for row in np.random.default_rng(seed).integers(0, [45, 45, 2], (230, 3)).tolist()]
    core, before = list(dict.fromkeys(events)), None
    while core != before:
        users, items = Counter(event[0] for event in core), Counter(event[1] for event in core)
        core, before = [event for event in core if min(users[event[0]], items[event[1]]) >= least], core
    frame = pa.table(list(zip(*events, strict=True)), ["user", "item", "time"])
    dataset = prepare(frame, f"data.min_events={least}", out=tmp_path_factory.mktemp("core"))
    found = Counter((user, item) for user, items in histories_of(dataset).items() for item in items)
    assert found == Counter(event[:2] for event in core)
    assert dataset.manifest.events + sum(dataset.manifest.dropped.values()) == len(events)


@pytest.mark.parametrize("cut", ["1700000004000", "1700000004", "2023-11-14T22:13:24", "2023-11-14 23:13:24+01:00"])
def test_a_time_cut_tests_the_first_event_from_the_cut_on(tmp_path, cut):
    events = {
        "a": {1: "p", 2: "q", 3: "r", 4: "s", 5: "p"},
        "b": {3: "s", 9: "new"},
        "c": {1: "p", 2: "q"},
        "d": {5: "p"},
    }
    rows = [(user, item, 1_700_000_000_000 + 1000 * time) for user in events for time, item in events[user].items()]
    frame = pa.table(list(zip(*rows, strict=True)), ["user", "item", "time"])
    dataset = prepare(frame, "data.split=time", f"data.cut={cut}", out=tmp_path / "data")
    assert dict(zip(item_ids(dataset), dataset.catalog.train_counts(), strict=True)) == {"p": 2, "q": 2, "r": 0, "s": 1}
    assert [dataset.manifest.users_in(split) for split in ("train", "valid", "test")] == [2, 1, 2]
    assert dataset.manifest.events + sum(dataset.manifest.dropped.values()) == len(rows)
    metrics = train(f"data.path={dataset.folder}", f"run.dir={tmp_path / 'run'}", *TINY).metrics
    # Only s is left for user a, and user b's target is not in the catalog.
    assert (metrics["test"]["full"]["hr@1"], metrics["test"]["full"]["hr@10"]) == (0.5, 0.5)


def test_nothing_after_the_cut_informs_training_or_validation(tmp_path):
    def events(seed, count, users, items, start):
        rows = np.random.default_rng(seed).integers([0, 0, start], [users, items, start + 30], (count, 3))
        return pa.table(list(rows.T), ["user", "item", "time"])

    runs = []
    for seed, count in ((1, 50), (2, 900)):
        frame = pa.concat_tables([events(seed, count, 90, 120, 30), events(0, 400, 70, 80, 0)])
        arguments = ["data.split=time", "data.cut=30", "data.min_events=3", "loss.name=bce"]
        runs.append(train(frame, *arguments, *TINY, f"run.dir={tmp_path / str(seed)}"))
    assert_same_run(runs[0].dir, runs[1].dir)
    assert runs[0].metrics["valid"] == runs[1].metrics["valid"]
    assert runs[0].metrics["test"]["full"]["users"] < runs[1].metrics["test"]["full"]["users"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data.split=time"], r"needs data\.cut"),
        (["data.cut=3"], r"only with data\.split=time"),
        (["data.split=time", "data.cut=2030-01-01"], r"runs from 0 \(1970-01-01"),
        (["data.split=time", "data.cut=01/02/2024"], "neither a number nor a date"),
        (["data.split=time", "data.cut=3", "data.time=none"], "needs times"),
        (["data.min_events=100"], "No event is left"),
    ],
)
def test_a_split_or_core_that_cannot_work_is_refused(small_log, arguments, message):
    with pytest.raises(UserError, match=message):
        prepared(small_log, *arguments)


def test_with_no_split_and_windows_every_event_trains(workers, tmp_path):
    log = write_log(tmp_path / "log.csv", [range(40), range(7), range(2)])
    workers.train(
        2, tmp_path / "run", f"data.path={log}", *TINY, "data.split=none", "train.windows=true", "loss.name=bce"
    )
    assert [(record["targets"], record["valid"]) for record in history_of(tmp_path / "run")] == [(39 + 6 + 1, {})] * 2


def test_a_user_beyond_the_limit_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(ordering, "MOST_USER_EVENTS", 10)
    with pytest.raises(UserError, match="User u1 has 11 events, and the limit is 10"):
        prepared(write_log(tmp_path / "log.csv", [range(10), range(11)]))


def test_a_sample_of_users_shows_that_ties_follow_the_item_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "_SAMPLE_EVENTS", 100)
    frame = pa.table(
        {"user": [f"u{n % 50}" for n in range(500)], "item": [n // 50 for n in range(500)], "time": [1] * 500}
    )
    assert prepare(frame, out=tmp_path).manifest.ties == "shuffle"
