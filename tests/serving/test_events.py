"""Event types and features, from training through every way of serving."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.errors import UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.export import export
from seqrec_dist.models.settings import MODELS
from seqrec_dist.recommend import recommend
from tests.shops import SMALL, grocer_log, per_user, shop_log
from tests.support import LIKE_SGD, TINY, assert_same_run, history_of

FEATURES = ("data.event_features=[device,price]", "model.time_gaps=true")


@pytest.fixture(scope="module")
def log():
    return shop_log(users=500).drop_duplicates(["user", "item", "time", "event"])


@pytest.fixture(scope="module")
def run(log, tmp_path_factory):
    """Its scores are adjusted to the users' own items."""
    periods = ("data.split=time", "data.valid_cut=-14d", "data.cut=-7d", "eval.targets=all", "data.targets=purchase")
    return seqrec_dist.fit(log, *SMALL, *FEATURES, *periods, epochs=2, dir=tmp_path_factory.mktemp("shop"))


def python_lists(run, log, **more):
    items, times, types, device, price = per_user(log, "item", "time", "event", "device", "price")
    columns = {"times": times, "types": types, "features": {"device": device, "price": price}}
    return seqrec_dist.load(run).recommend(items, **columns | more)


@pytest.mark.parametrize("model", [*MODELS, pytest.param("tests.custom:Recurrent", marks=pytest.mark.slow)])
@pytest.mark.parametrize("column", ["event", "device", pytest.param("price", marks=pytest.mark.slow), "time"])
def test_a_model_learns_what_only_a_column_tells(tmp_path, model, column):
    """The third item of a history depends on that column of the second event."""
    coin = np.random.default_rng(0).integers(2, size=500)
    log = pd.DataFrame(
        {"user": np.repeat(np.arange(500), 3), "item": np.column_stack([0 * coin + 8, 0 * coin + 9, coin]).ravel()}
    )
    log = log.assign(time=1_700_000_000 + 10**6 * np.tile(np.arange(3), 500), event="a", device="a", price=1.0)
    heads = (log.index % 3 == 1) & np.repeat(coin == 1, 3)
    log.loc[heads, column] = {"price": 9.0, "time": 1_700_000_005}.get(column, "b")
    size = [argument for argument in SMALL if model in MODELS or "layers" not in argument]
    run = seqrec_dist.fit(log, *size, *FEATURES, model=model, dropout=0, split="none", epochs=6, dir=tmp_path)
    items, times, types, device, price = per_user(log[log.index % 3 < 2], "item", "time", "event", "device", "price")
    lists = seqrec_dist.load(run, trust_code=True).recommend(
        items, k=1, times=times, types=types, features={"device": device, "price": price}
    )
    assert [best for (best,) in lists] == coin.tolist()


def test_only_targets_train_and_any_number_of_workers_trains_alike(workers, log, tmp_path):
    log.to_csv(tmp_path / "log.csv", index=False)
    arguments = [f"data.path={tmp_path / 'log.csv'}", *TINY, *LIKE_SGD, *FEATURES, "train.windows=true"]
    arguments += ["data.targets=[cart,purchase]", "data.type_weights.purchase=3", "data.split=none", "train.epochs=1"]
    workers.train(1, tmp_path / "one", *arguments)
    workers.train(2, tmp_path / "two", *arguments, "train.zero_stage=3")
    assert_same_run(tmp_path / "two", tmp_path / "one", 1e-4)
    assert history_of(tmp_path / "one")[0]["targets"] == (log.event != "view").sum()


def test_with_no_settings_a_shop_is_spared_its_purchases_and_a_grocer_gets_them(log, tmp_path):
    shares = []
    for name, events in (("shop", log), ("grocer", grocer_log())):
        seqrec_dist.fit(events, epochs=8, refit=False, dir=tmp_path / name)
        recommend(f"run.dir={tmp_path / name}", f"out={tmp_path / 'lists'}", "k=3")
        lists = pd.read_parquet(tmp_path / "lists").set_index(["user_id", "item_id"]).index
        pairs = (events[events.event == kind].set_index(["user", "item"]).index for kind in ("purchase", "view"))
        shares.append([lists.isin(some).mean() for some in pairs])
    (bought, viewed), (bought_again, _) = shares
    assert (bought, viewed > 0.1, bought_again > 0.5) == (0, True, True)


def test_the_verb_and_python_give_the_same_lists(run, log, tmp_path):
    assert "the user's own latest items" in seqrec_dist.load(run).description
    for events, table in ((log, ()), (few := log[log.event == "view"][:40], (few,))):
        recommend(*table, run={"dir": run}, out=tmp_path / "lists")
        written = pd.read_parquet(tmp_path / "lists").groupby("user_id").score.agg(list).tolist()
        np.testing.assert_allclose([some.scores for some in python_lists(run, events)], written, atol=2e-3)


def test_exclusion_by_type_can_be_changed_when_serving(run, log, tmp_path):
    had = {kind: set(log[log.event == kind].set_index(["user", "item"]).index) for kind in ("purchase", "cart")}
    for argument, seen, absent in (
        ("eval.exclude_seen=false", False, []),
        ("eval.exclude_types=cart", ["cart"], list(had)),
    ):
        recommend(argument, "k=100", run={"dir": run}, out=tmp_path / "lists")
        lists = pd.read_parquet(tmp_path / "lists")
        listed = set(lists.set_index(["user_id", "item_id"]).index)
        assert [kind for kind, pairs in had.items() if not pairs & listed] == absent
        assert (
            list(map(len, python_lists(run, log, k=100, exclude_seen=seen))) == lists.groupby("user_id").size().tolist()
        )
    with pytest.raises(UserError, match="names buy, and no event has that type"):
        recommend("eval.exclude_types=buy", run={"dir": run}, out=tmp_path / "lists")


def test_a_log_without_types_gets_a_warning(run, log, tmp_path, capsys):
    recommend(log[:9].rename(columns={"event": "what"}), run={"dir": run}, out=tmp_path / "lists")
    assert "no item is excluded after purchase" in capsys.readouterr().out


def test_columns_that_do_not_fit_are_refused_and_missing_ones_are_not(run):
    model = seqrec_dist.load(run)
    assert len(model.recommend([["i1"], []])[0]) == len(model.similar_items(["i1"])[0]) == 10
    assert model.attention(["i1", "i2"])
    for columns, message in (
        ({"types": [["view"]]}, "a value for each of its events"),
        ({"features": {"colour": [[1, 2]]}}, "Its features are: device, price"),
        ({"exclude_seen": ["cart"]}, "give those as types"),
    ):
        with pytest.raises(UserError, match=message):
            model.recommend([["i1", "i2"]], **columns)


def test_the_export_takes_the_same_columns_or_none(run, log, tmp_path):
    export(run={"dir": run}, out=tmp_path)
    facts, ids = json.loads((tmp_path / "export.json").read_text()), pd.read_parquet(tmp_path / "items.parquet").item_id
    assert facts["exclude_types"] == ["purchase"]
    encoder, vectors = onnxruntime.InferenceSession(tmp_path / "encoder.onnx"), np.load(tmp_path / "item_vectors.npy")
    codes = {name: pd.Index([None, *values]) for name, values in facts["categories"].items()}
    events = log.assign(
        items=pd.Index(ids).get_indexer(log.item),
        times=log.time,
        types=codes["types"].get_indexer(log.event),
        **{"feature:device": codes["feature:device"].get_indexer(log.device), "feature:price": log.price},
    )
    length = log.groupby("user").size().max()
    inputs = {
        name: np.array([[-1] * (length - len(row)) + row for row in rows])
        for name, rows in zip(facts["inputs"], per_user(events, *facts["inputs"]), strict=True)
    }
    inputs["feature:price"] = inputs["feature:price"].astype(np.float32)
    for given, columns in ((inputs, {}), ({"items": inputs["items"]}, dict.fromkeys(("times", "types", "features")))):
        query, boosts = encoder.run(None, given)
        scores, (users, places) = query @ vectors.T, np.nonzero(inputs["items"] >= 0)
        added = np.zeros_like(scores)
        added[users, inputs["items"][users, places]] = boosts[users, places]  # an item's last event counts
        expected = [some.scores for some in python_lists(run, log, exclude_seen=False, **columns)]
        np.testing.assert_allclose(-np.sort(-scores - added)[:, :10], expected, atol=5e-3)


def test_metrics_and_the_report_tell_types_and_repeats_apart(log, tmp_path, capsys):
    log = log.assign(item="<b>" + log.item)
    run = seqrec_dist.fit(log, *TINY, "data.split=time", "data.cut=-7d", "eval.targets=each", dir=tmp_path)
    found, overall = run.metrics["analyses"], run.metrics["test"]["full"]
    for kind, cohorts in (("by_type", {"view", "purchase"}), ("by_repeat", {"repeated", "new"})):
        parts = [metrics["full"] for metrics in found[kind]["model"].values()]
        assert set(found[kind]["model"]) == set(found[kind]["repeat"]) == cohorts
        assert sum(part["mrr"] * part["targets"] for part in parts) == pytest.approx(
            overall["mrr"] * overall["targets"]
        )
    assert "by event type" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert [len(example["listed"]) for example in found["examples"]] == [10] * 5
    assert found["examples"][0]["listed"][0].replace("<b>", "&lt;b&gt;") in page
    assert "<b>i" not in page
    assert evaluate(run={"dir": run}) == run.metrics
