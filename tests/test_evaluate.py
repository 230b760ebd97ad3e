import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.errors import UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.launch import launcher
from tests.support import TINY, metrics_of


@pytest.mark.parametrize("size", [1, 3])
def test_a_saved_model_gives_its_runs_metrics_on_any_number_of_workers(trained, workers, monkeypatch, size):
    monkeypatch.setattr(launcher, "launch", workers.launch(size))
    assert evaluate(f"run.dir={trained / 'dt4sr'}") == metrics_of(trained / "dt4sr")


def test_coverage_and_cohorts_equal_a_count_of_the_served_lists(trained):
    histories = pd.read_csv(trained / "log.csv").groupby("user_id").item_id.agg(list)
    histories = [history for history in histories if len(history) >= 3]
    model = seqrec_dist.load(trained / "sasrec")
    lists = model.recommend([history[:-1] for history in histories])
    found = metrics_of(trained / "sasrec")["analyses"]
    assert found["coverage"] == {"k": 10, "share": len({i for items in lists for i in items}) / len(model.item_ids)}
    counts = pd.read_parquet(trained / "sasrec/model/items.parquet").set_index("item_id").train_count
    for key, label, belongs in (
        ("by_user_events", "1", lambda history: len(history) == 3),
        ("by_target_events", "6-10", lambda history: 6 <= counts[history[-1]] <= 10),
    ):
        hits = [history[-1] in items for history, items in zip(histories, lists, strict=True) if belongs(history)]
        cohort = found[key]["model"][label]["full"]
        assert (cohort["users"], cohort["hr@10"]) == (len(hits), pytest.approx(sum(hits) / len(hits)))


def test_newer_data_is_matched_by_id_and_unknown_items_are_skipped_or_missed(trained, tmp_path):
    (best,) = seqrec_dist.load(trained / "sasrec").recommend([["i1", "i2"]], k=2)
    users = [["i1", "new", "i2", best[0]], ["i1", "i2", best[1]], ["i1", "i2", "new"], ["new", "newer", best[0]]]
    log = pd.DataFrame([(user, item) for user, items in enumerate(users) for item in items], columns=["user", "item"])
    metrics = evaluate(
        log, run={"dir": trained / "sasrec"}, out=tmp_path / "m.json", eval={"protocols": ["full", "popular20"]}
    )
    assert metrics["test"]["full"]["mrr"] == (1 + 1 / 2 + 0 + 0) / 4
    assert metrics["analyses"]["by_target_events"]["model"]["0"]["popular20"]["users"] == 1


def test_reading_settings_for_a_prepared_dataset_are_refused(trained):
    with pytest.raises(UserError, match="prepared already"):
        evaluate(f"run.dir={trained / 'sasrec'}", f"data.path={trained / 'sasrec/data'}", "data.min_events=3")


def test_two_runs_are_compared_user_by_user(trained, tmp_path, capsys):
    seqrec_dist.fit(trained / "log.csv", *TINY, max_steps=1, dir=tmp_path / "weak")
    compared = evaluate(f"run.dir={trained / 'sasrec'}", f"compare={tmp_path / 'weak'}")["comparison"]["full"][
        "ndcg@10"
    ]
    ours, theirs = (metrics_of(run)["test"]["full"]["ndcg@10"] for run in (trained / "sasrec", tmp_path / "weak"))
    assert (compared["difference"], compared["real"]) == (pytest.approx(ours - theirs), True)
    assert "this run is better" in capsys.readouterr().out
    evaluate(f"run.dir={trained / 'sasrec'}", f"compare={trained / 'sasrec'}")
    assert "no real difference" in capsys.readouterr().out


def test_metrics_on_events_that_the_model_trained_on_are_refused(trained, tmp_path):
    with pytest.raises(UserError, match=r"trained on events after data\.cut"):
        evaluate(f"run.dir={trained / 'sasrec'}", "data.split=time", "data.cut=1700010000")
    seqrec_dist.fit(trained / "log.csv", *TINY, split="none", dir=tmp_path)
    with pytest.raises(UserError, match="No user has a held-out event"):
        evaluate(f"run.dir={tmp_path}")
    with pytest.raises(UserError, match="trained on every test target"):
        evaluate(f"run.dir={tmp_path}", "data.split=leave_one_out")
    with pytest.raises(UserError, match=f"{tmp_path}/model has trained on every test target"):
        evaluate(f"run.dir={trained / 'sasrec'}", f"compare={tmp_path}")
