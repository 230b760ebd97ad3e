import ir_measures
import numpy as np
import pandas as pd
import pytest
import torch

import seqrec_dist
from seqrec_dist.errors import UserError
from seqrec_dist.launch import launcher
from seqrec_dist.recommend import recommend
from seqrec_dist.serving import workers as serving_workers
from tests.support import TINY, metrics_of, write_log


def lists(file):
    return pd.read_parquet(file).sort_values(["user_id", "rank"]).groupby("user_id").item_id.agg(list).to_dict()


@pytest.mark.parametrize("name", ["sasrec", "dt4sr"])
@pytest.mark.parametrize("size", [1, 2])
def test_lists_for_held_out_histories_score_as_the_evaluator_does(trained, workers, monkeypatch, tmp_path, name, size):
    monkeypatch.setattr(launcher, "launch", workers.launch(size))
    log = pd.read_csv(trained / "log.csv").groupby("user_id").filter(lambda events: len(events) >= 3)
    last = log.groupby("user_id").tail(1)
    recommend(log.drop(last.index), run={"dir": trained / name}, out=tmp_path / "out.parquet")
    out = pd.read_parquet(tmp_path / "out.parquet")
    assert out.columns.tolist() == ["user_id", "rank", "item_id", "score", "popular"]
    assert out["rank"].tolist() == list(range(1, 11)) * len(last)
    run = out.rename(columns={"user_id": "query_id", "item_id": "doc_id"})
    relevant = {user: {item: 1} for user, item in zip(last.user_id, last.item_id, strict=True)}
    found = ir_measures.calc_aggregate([ir_measures.R @ 10, ir_measures.nDCG @ 10], relevant, run)
    expected = metrics_of(trained / name)["test"]["full"]
    assert expected["hr@10"] > 0.2
    assert (found[ir_measures.R @ 10], found[ir_measures.nDCG @ 10]) == pytest.approx(
        (expected["hr@10"], expected["ndcg@10"])
    )


def test_the_runs_users_get_lists_from_their_whole_histories(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(serving_workers, "ROUND_USERS", 70)
    recommend(f"run.dir={trained / 'sasrec'}", f"out={tmp_path / 'out'}", "k=4")
    histories = pd.read_csv(trained / "log.csv").groupby("user_id").item_id.agg(list)
    expected = seqrec_dist.load(trained / "sasrec").recommend(histories, k=4)
    assert lists(tmp_path / "out") == dict(zip(histories.index, expected, strict=True))
    assert not any(set(history) & set(items) for history, items in zip(histories, expected, strict=True))


@pytest.mark.parametrize("size", [1, 3])
def test_unknown_items_are_skipped_and_a_user_with_no_other_gets_popular_ones(
    trained, workers, monkeypatch, tmp_path, size
):
    monkeypatch.setattr(launcher, "launch", workers.launch(size))
    log = pd.DataFrame({"user": [1, 1, 1, 2], "item": ["i3", "new", "i9", "newer"]})
    counts = pd.read_parquet(trained / "sasrec/model/items.parquet").sort_values(
        "train_count", ascending=False, kind="stable"
    )
    totals = recommend(log, run={"dir": trained / "sasrec"}, out=tmp_path / "out", k=3, deny=[counts.item_id.iloc[0]])
    assert (totals["skipped_events"], totals["popular_users"]) == (2, 1)
    (known,) = seqrec_dist.load(trained / "sasrec").recommend([["i3", "i9"]], k=3, deny=[counts.item_id.iloc[0]])
    assert lists(tmp_path / "out") == {1: known, 2: counts.item_id.iloc[1:4].tolist()}
    assert pd.read_parquet(tmp_path / "out").groupby("user_id").popular.all().to_dict() == {1: False, 2: True}


@pytest.mark.parametrize(
    "content",
    ["i1\ni2\n\ni3\nnone\n", '\ufeffItem ID\r\ni1\r\n"i2"\r\ni3', "title;item_id\na, b;i1\nc;i2\nd;i3\n", None],
    ids=["lines", "header", "table", "parquet"],
)
def test_allow_and_deny_lists_bound_the_items(trained, tmp_path, content):
    if content:
        (tmp_path / "allow").write_text(content)
    else:
        pd.DataFrame({"sku": ["i1", "i2", "i3"]}).to_parquet(tmp_path / "allow")
    arguments = [
        f"run.dir={trained / 'dt4sr'}",
        f"out={tmp_path / 'out'}",
        f"allow={tmp_path / 'allow'}",
        "deny=[i2, i7]",
    ]
    recommend(*arguments, "eval.exclude_seen=false")
    assert {frozenset(items) for items in lists(tmp_path / "out").values()} == {frozenset({"i1", "i3"})}


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.TSV", {"sep": "\t"}), ("a.jsonl", {"lines": True}), ("a.ndjson.gz", {"lines": True}), ("a.json", {})],
)
def test_out_has_the_format_that_its_name_says(trained, tmp_path, name, options):
    for out in (name, "a.parquet"):
        recommend(run={"dir": trained / "sasrec"}, out=tmp_path / out, k=2)
    written = (pd.read_json if "json" in name else pd.read_csv)(tmp_path / name, **options)
    pd.testing.assert_frame_equal(written, pd.read_parquet(tmp_path / "a.parquet"), check_dtype=False)


@pytest.mark.parametrize(("name", "separator"), [("out.csv.gz", ","), ("out.tsv", "\t")])
def test_a_csv_is_safe_to_open_in_a_spreadsheet(tmp_path, name, separator):
    items = ["=1+1", "+a", "-b", "@c", "-7", 'a,"b"']
    log = pd.DataFrame({"user": ["=cmd()"] * 6, "item": items})
    seqrec_dist.fit(log, *TINY, dir=tmp_path / "run")
    recommend(run={"dir": tmp_path / "run"}, out=tmp_path / name, eval={"exclude_seen": False})
    out = pd.read_csv(tmp_path / name, dtype=str, sep=separator)
    assert (set(out.user_id), set(out.item_id)) == ({"'=cmd()"}, {"'=1+1", "'+a", "'-b", "'@c", "-7", 'a,"b"'})


def test_a_run_with_a_time_cut_recommends_from_events_after_it_too(trained, tmp_path):
    seqrec_dist.fit(trained / "log.csv", *TINY, split="time", cut="1700010000", dir=tmp_path / "run")
    recommend(run={"dir": tmp_path / "run"}, out=tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out").merge(pd.read_csv(trained / "log.csv")).empty


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out={run}/model/items.parquet"], "part of the run"),
        (["out={log}"], "an input"),
        (["allow=[none]"], "leave no item"),
        (["deny=missing.txt"], "not a file"),
        (["deny=[u1 i1, u2 i2]"], "such as 'u1 i1', are not items but contain some"),
        (["model.dim=3"], r"does not take model\.dim"),
        (["out={run}/lists.xlsx"], r"does not write \.xlsx"),
        (["k=0"], "at least 1"),
        (["run.dir={log}"], "not a run"),
        (["data.item=timestamp", "data.time=none"], "knows none of this log's items"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_the_earlier_output(trained, tmp_path, arguments, message):
    (tmp_path / "out").write_text("yesterday")
    arguments = [argument.format(run=trained / "sasrec", log=trained / "log.csv") for argument in arguments]
    with pytest.raises(UserError, match=message):
        recommend(f"run.dir={trained / 'sasrec'}", f"out={tmp_path / 'out'}", *arguments)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["yesterday"]


def test_a_model_that_stored_an_id_in_two_spellings_matches_its_log_and_denies_both(tmp_path):
    log = write_log(tmp_path / "log.csv", [[1, 2, 3, 4], [4, 3, 2, 1]])
    run = seqrec_dist.fit(log, *TINY, dir=tmp_path / "run")
    items = pd.read_parquet(file := tmp_path / "run/model/items.parquet")
    items.assign(item_id=items.item_id.map({"i1": "1.0", "i2": "2.0", "i3": "3", "i4": "3.0"})).to_parquet(file)
    (lists_in_python,) = seqrec_dist.load(run).recommend(torch.tensor([[1]]), deny=np.array([3]))
    assert lists_in_python == ["2.0"]
    recommend(pd.DataFrame({"user": ["u"], "item": [1]}), run={"dir": run}, deny=[3], out=tmp_path / "out")
    assert lists(tmp_path / "out") == {"u": ["2.0"]}


def test_a_new_logs_items_come_from_the_column_that_the_model_trained_on(tmp_path):
    log = pd.DataFrame({"user": [1] * 4 + [2] * 4, "asin": list("abcddcba")})
    run = seqrec_dist.fit(log, *TINY, dir=tmp_path / "run")
    recommend(log.head(3).assign(parent_asin="d"), run={"dir": run}, out=tmp_path / "out")
    assert lists(tmp_path / "out") == {1: ["d"]}
