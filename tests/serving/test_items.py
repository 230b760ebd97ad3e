"""A catalog, from training through every way of serving."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.export import export
from seqrec_dist.launch import launcher
from seqrec_dist.recommend import recommend
from tests.shops import SMALL, boutique, per_user
from tests.support import LIKE_SGD, TINY, assert_same_run, weights_of

LOG, CATALOG = boutique()
KNOWN, NEWER = CATALOG[:252], CATALOG[252:]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Twelve items have no events, and twelve more are not in its catalog."""
    return seqrec_dist.fit(LOG, *SMALL, items=KNOWN, epochs=4, dir=tmp_path_factory.mktemp("boutique"))


def topics(items):
    return {int(item[1:]) % 12 for item in items}


def test_items_without_events_are_candidates_and_count_in_histories(run):
    model, new = seqrec_dist.load(run), list(KNOWN.sku[240:])
    assert run.metrics["new_items"] >= 12
    assert [best for (best,) in model.recommend([[f"i{n}"] for n in range(12)], k=1, allow=new)] == new
    assert [topics(found) for found in model.recommend([[item] for item in new], k=5)] == [{n} for n in range(12)]
    assert topics(model.similar_items(["i243"], k=5)[0]) == {3}
    assert model.titles(["i243", "nothing"]) == [KNOWN.title[243], None]
    assert "Topic" in Path(run, "report.html").read_text()


def test_added_items_are_scored_alike_in_python_and_by_the_verb_on_any_workers(run, workers, tmp_path, monkeypatch):
    model, log = seqrec_dist.load(run), pd.concat([LOG[:30], LOG[:1].assign(user="x", item="i255")])
    assert [model.add_items(some) for some in (NEWER[:2], NEWER, CATALOG)] == [2, 10, 0]
    lists = model.recommend(*per_user(log, "item"), k=22, where="in_stock and topic_no < 6")
    assert topics(lists[-1][:10]) == {3}
    assert set(lists[0]) <= set(CATALOG.query("in_stock and topic_no < 6").sku)
    assert "i252" in lists[0]
    for size in (1, 3):
        monkeypatch.setattr(launcher, "launch", workers.launch(size))
        where = "where=in_stock and topic_no < 6"
        recommend(log, where, "k=22", run={"dir": run}, data={"items": CATALOG}, out=tmp_path / "lists")
        written = pd.read_parquet(tmp_path / "lists").groupby("user_id").score.agg(list).tolist()
        np.testing.assert_allclose(written, [found.scores for found in lists], atol=1e-3)


def test_where_reads_the_latest_row_of_each_item(run, trained, tmp_path):
    model = seqrec_dist.load(run)
    assert set(model.recommend([["i1"]], k=300, where="not in_stock")[0]) == set(KNOWN.sku[::5])
    model.add_items(KNOWN[:5].assign(in_stock=[True, True, False, True, True]))
    assert set(model.recommend([["i1"]], k=300, where="not in_stock")[0]) == {"i2", *KNOWN.sku[5::5]}
    recommend("where=title like 'Topic3 %'", run={"dir": run}, out=tmp_path / "lists")
    assert topics(pd.read_parquet(tmp_path / "lists").item_id) == {3}
    with pytest.raises(UserError, match="where=colour = red names colour"):
        model.recommend([["i1"]], where="colour = red")
    with pytest.raises(UserError, match="lacks the column title"):
        model.add_items(NEWER[["sku"]])

    without = seqrec_dist.load(trained / "sasrec")
    with pytest.raises(UserError, match="where needs a catalog"):
        without.recommend([["i1"]], where="in_stock")
    assert without.add_items(CATALOG) == 0
    assert topics(without.recommend([["i1"]], where="topic_no = 4")[0]) == {4}


def test_the_export_ranks_as_the_model_does(run, tmp_path):
    export(run={"dir": run}, out=tmp_path)
    ids, history = pd.Index(pd.read_parquet(tmp_path / "items.parquet").item_id), ["i3", "i245", "i17"]
    (query,) = onnxruntime.InferenceSession(tmp_path / "encoder.onnx").run(
        None, {"items": [[-1, *ids.get_indexer(history)]]}
    )
    scores = np.sort(np.load(tmp_path / "item_vectors.npy") @ query[0])[::-1]
    np.testing.assert_allclose(
        scores, seqrec_dist.load(run).recommend([history], len(ids), exclude_seen=False)[0].scores, atol=1e-3
    )


@pytest.mark.parametrize(
    "extra",
    [
        "loss.name=sampled_softmax",
        "model.name=dt4sr loss.name=softmax train.zero_stage=3",
        pytest.param("model.name=hstu loss.name=bce model.tied=false train.accumulation=2", marks=pytest.mark.slow),
    ],
)
def test_a_run_resumes_on_other_workers_without_its_catalog_file(workers, tmp_path, extra):
    LOG[:400].to_csv(tmp_path / "log.csv", index=False)
    CATALOG.to_csv(tmp_path / "items.csv", index=False)
    data = [f"data.path={tmp_path / 'log.csv'}", f"data.items={tmp_path / 'items.csv'}"]
    arguments = [*TINY, *LIKE_SGD, "train.lr=0.01", *extra.split()]
    workers.train(1, tmp_path / "whole", *data, *arguments)
    with pytest.raises(Stopped):
        workers.train(3, tmp_path / "run", *data, *arguments, stop_at=3)
    (tmp_path / "items.csv").unlink()
    workers.train(1, tmp_path / "run")
    assert_same_run(tmp_path / "run", tmp_path / "whole", 1e-4)


def test_a_warm_start_keeps_the_tower_and_a_later_log_has_new_items_as_targets(run, tmp_path):
    end = LOG.time.max() + 1
    later = pd.concat(
        [
            LOG,
            LOG.groupby("user")
            .head(1)
            .assign(time=end, item=lambda rows: [f"i{240 + int(i[1:]) % 12}" for i in rows.item]),
        ]
    )
    metrics = evaluate(
        later, "data.split=time", f"data.cut={end}", "eval.cutoffs=[20]", run={"dir": run}, out=tmp_path / "m"
    )
    assert metrics["analyses"]["by_target_events"]["model"]["0"]["full"]["users"] == 900
    assert metrics["test"]["full"]["hr@20"] > 0.9
    with pytest.raises(UserError, match="Give today's catalog"):
        seqrec_dist.fit(later, init_from=run, dir=tmp_path / "without")
    warm = seqrec_dist.fit(later, items=CATALOG, init_from=run, lr=1e-30, refit=False, dir=tmp_path / "warm")
    (refit,) = Path(run).glob("refit-*")
    assert weights_of(warm)["tower.weight"].equal(weights_of(refit)["tower.weight"])
