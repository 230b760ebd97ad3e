"""What users stored in each format version still opens. The archives in `stored/` are never made anew.

Each holds `log.csv`, its prepared `dataset`, a two-epoch run of each model, and the lists which that run gave.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import seqrec_dist
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from tests.support import histories_of, history_of, weights_of

ARCHIVES = Path(__file__).with_name("stored")
each_model = pytest.mark.parametrize("model", ["sasrec", "dt4sr", "hstu"])


@pytest.fixture(params=["version-1"])
def stored(request, tmp_path):
    with tarfile.open(ARCHIVES / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_a_stored_dataset_holds_its_log(stored):
    log = pd.read_csv(stored / "log.csv").sort_values("time")
    assert histories_of(Dataset.open(Location.parse(stored / "dataset"))) == dict(log.groupby("user").item.agg(list))


@each_model
def test_a_stored_model_gives_the_lists_that_it_gave(stored, model):
    gave = json.loads((stored / f"{model}-lists.json").read_text())
    lists = seqrec_dist.load(stored / model).recommend(gave["histories"], k=5)
    assert lists == gave["items"]
    np.testing.assert_allclose([items.scores for items in lists], gave["scores"], atol=1e-4)


@each_model
def test_a_stored_checkpoint_gives_the_runs_model_again_and_trains_on(stored, workers, model):
    run = stored / model
    arguments = [run / "config.yaml", f"data.path={stored / 'dataset'}"]
    weights, history = weights_of(run), history_of(run)
    shutil.rmtree(run / "model")
    assert "Resumed at step 6" in workers.train(1, run, *arguments)
    torch.testing.assert_close(weights_of(run), weights)

    workers.train(1, run, *arguments, "train.epochs=3")
    *earlier, newest = history_of(run)
    assert earlier == history
    assert newest["loss"] < history[-1]["loss"]
