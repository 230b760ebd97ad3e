import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import seqrec_dist
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.distributed.group import Group
from seqrec_dist.errors import UserError
from seqrec_dist.training.batches import Batches
from tests.support import TINY, resolved, weights_of, write_log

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
    seqrec_dist.fit(tmp_path / "log.csv", init_from=trained / "sasrec", max_steps=1, dir=tmp_path / "run")
    dataset = Dataset.open(Location.parse(tmp_path / "run/data"))
    batches = Batches(dataset, resolved(dataset.manifest, str(tmp_path / "run/config.yaml")), Group())
    weights = [
        w for batch in batches.between(0, batches.steps_per_epoch) for w in batch.micro_batches[0].weights.tolist() if w
    ]
    assert Counter(weights) == {1: 6, 0.25: dataset.manifest.train_events - dataset.manifest.users - 6}
