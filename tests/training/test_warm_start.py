import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import seqrec_dist
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.runs.finished import served_model
from seqrec_dist.training.batches import Batches
from tests.shops import DAY, SMALL, START, shop_log
from tests.support import TINY, history_of, resolved, weights_of, write_log

SIZE = ["model.dim=16", "model.heads=2", "model.max_len=6"]


def rows_by_id(run):
    return dict(zip(pd.read_parquet(run / "model/items.parquet").item_id, weights_of(run)["table"], strict=True))


@pytest.mark.parametrize(("size", "stage"), [(1, 0), (3, 3)])
def test_known_items_keep_their_rows_and_new_ones_are_added(trained, workers, tmp_path, size, stage):
    earlier = shutil.copytree(trained / "sasrec", tmp_path / "earlier")
    log = write_log(tmp_path / "newer.csv", [range(100, 200), range(120, 130)])
    arguments = [f"data.path={log}", *SIZE, f"train.init_from={earlier}", f"train.zero_stage={stage}", "train.lr=1e-30"]
    assert "50 items keep their rows, 50 are new" in workers.train(size, tmp_path / "run", *arguments, "train.epochs=1")
    before, after = rows_by_id(earlier), rows_by_id(tmp_path / "run")
    assert all(torch.equal(row, before[item]) for item, row in after.items() if item in before)
    torch.testing.assert_close(weights_of(tmp_path / "run") | {"table": 0}, weights_of(earlier) | {"table": 0})
    shutil.rmtree(earlier)
    assert "after 1 full epochs" in workers.train(size, tmp_path / "run", *arguments, "train.epochs=2")


def test_after_a_time_cut_only_targets_that_the_earlier_model_never_trained_on_validate(tmp_path):
    log = write_log(tmp_path / "log.csv", [range(length) for length in range(3, 13)])
    seqrec_dist.fit(log, *TINY, split="time", cut=7, dir=tmp_path / "earlier")  # trains up to time 5
    metrics = seqrec_dist.fit(log, *TINY, init_from=tmp_path / "earlier", dir=tmp_path / "warm").metrics
    assert (metrics["valid"]["full"]["users"], metrics["test"]["full"]["users"]) == (len(range(8, 13)), 10)
    assert seqrec_dist.fit(log, *TINY, init_from=tmp_path / "earlier", dir=tmp_path / "warm", epochs=3).metrics["step"]
    with pytest.raises(UserError, match="No validation target"):
        seqrec_dist.fit(log, *TINY, valid_after="2030-01-01", dir=tmp_path / "none")


def test_the_earlier_models_size_is_taken_over_and_another_is_refused(trained, tmp_path):
    with pytest.raises(UserError, match=r"has model\.dim=16\. Leave"):
        seqrec_dist.fit(trained / "log.csv", init_from=trained / "hstu", dim=8, dir=tmp_path)
    for steps in (1, 2):
        seqrec_dist.fit(trained / "log.csv", init_from=trained / "hstu", max_steps=steps, dir=tmp_path)
    assert weights_of(tmp_path).keys() == weights_of(trained / "hstu").keys()


def test_targets_that_the_earlier_log_covers_weigh_less(trained, tmp_path):
    log = pd.read_csv(trained / "log.csv")
    newer = pd.DataFrame(
        {"user_id": "new", "item_id": [f"i{n}" for n in range(9)], "timestamp": 2 * 10**9 + np.arange(9)}
    )
    pd.concat([log, newer]).to_csv(tmp_path / "log.csv", index=False)
    seqrec_dist.fit(
        tmp_path / "log.csv", init_from=trained / "sasrec", max_steps=1, old_weight=0.25, dir=tmp_path / "run"
    )
    dataset = Dataset.open(Location.parse(tmp_path / "run/data"))
    batches = Batches(dataset, resolved(dataset.manifest, str(tmp_path / "run/config.yaml")), Group())
    weights = [
        w for batch in batches.between(0, batches.steps_per_epoch) for w in batch.micro_batches[0].weights.tolist() if w
    ]
    assert Counter(weights) == {1: 6, 0.25: dataset.manifest.train_events - dataset.manifest.users - 6}


def test_an_update_inherits_the_loss_and_columns_but_no_cut_and_is_short(tmp_path):
    log = shop_log().rename(columns={"user": "who", "event": "what"})
    first = ["data.user=who", "data.event=what", "data.targets=[view,cart]", "data.event_features=[device]"]
    first += ["loss.name=gbce", "loss.negatives=5", "data.split=time", "data.cut=-5d", "train.epochs=2"]
    live = seqrec_dist.fit(log[log.time < START + 38 * DAY], *SMALL, *first, dir=tmp_path / "live")
    log.loc[log.index[-9:], "device"] = "watch"
    for _ in range(2):  # the same command again finds the run finished
        update = seqrec_dist.fit(log, init_from=live, dir=tmp_path / "update")
        assert len(history_of(update)) == 1
    settings = yaml.safe_load((tmp_path / "update/config.yaml").read_text())
    assert [settings["data"][key] for key in ("user", "targets", "cut")] == ["who", ["view", "cart"], None]
    assert (settings["loss"]["name"], settings["loss"]["negatives"]) == ("gbce", 5)
    assert len(history_of(tmp_path / "update/refit-1")) == 3
    assert 0 < update.metrics["test"]["full"]["users"] < 100, "it starts from the refit, which knows the others"
    before, after = (served_model(Location.parse(run)).codings["feature:device"].values for run in (live, update))
    assert after == [*before, "watch"]

    other = seqrec_dist.fit(log, init_from=live, loss="bpr", event="none", refit=False, dir=tmp_path / "other")
    settings = yaml.safe_load((tmp_path / "other/config.yaml").read_text())
    assert (settings["loss"]["negatives"], settings["data"]["targets"], other.metrics["step"] > 0) == (1, None, True)


def test_runs_on_different_logs_are_compared_by_their_served_models(tmp_path, capsys):
    log, cut = shop_log(), START + 35 * DAY
    ours = seqrec_dist.fit(log[log.time < cut], *SMALL, epochs=3, dir=tmp_path / "ours")
    theirs = seqrec_dist.fit(log[log.time < START + 4 * DAY], *SMALL, epochs=1, event="none", dir=tmp_path / "theirs")
    later = ("data.split=time", f"data.cut={cut}", "eval.targets=all", "eval.exclude_seen=false", "data.event=none")
    alone = evaluate(log, *later, run={"dir": theirs})["test"]["full"]["ndcg@10"]
    found = evaluate(log, *later, run={"dir": ours}, compare=theirs)["comparison"]["full"]["ndcg@10"]
    assert (found["other"], found["real"], found["difference"] > 0) == (pytest.approx(alone), True, True)
    capsys.readouterr()
    evaluate(log, run={"dir": ours}, compare=theirs)
    assert capsys.readouterr().out.count("/refit-") == 2
