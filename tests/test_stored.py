"""What users stored in each format version still opens. The archives in `stored/` are never made anew.

`version-1` holds `log.csv`, its prepared `dataset`, a two-epoch run of each model, and the lists which that run gave.
`version-1-runs` holds more that release 0.1.0 made: the default with its item bias, a refit, two workers at ZeRO 2,
and a search. Beside each is its command.
"""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import seqrec_dist
from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset
from seqrec_dist.runs import training
from seqrec_dist.train import train
from seqrec_dist.tune import tune
from tests.support import histories_of, history_of, unpacked, weights_of

each_model = pytest.mark.parametrize("model", ["sasrec", "dt4sr", "hstu"])


@pytest.fixture
def stored(tmp_path):
    return unpacked("version-1", tmp_path)


@pytest.fixture
def stored_runs(tmp_path, monkeypatch):
    """The stored commands have relative paths, so this also changes the working directory."""
    monkeypatch.chdir(tmp_path)
    return unpacked("version-1-runs", tmp_path)


def assert_gives_its_lists(folder, name):
    gave = json.loads((folder / f"{name}-lists.json").read_text())
    lists = seqrec_dist.load(folder / name).recommend(gave["histories"], k=5)
    assert lists == gave["items"]
    np.testing.assert_allclose([items.scores for items in lists], gave["scores"], atol=1e-4)
    return gave


def test_a_stored_dataset_holds_its_log(stored):
    log = pd.read_csv(stored / "log.csv").sort_values("time")
    assert histories_of(Dataset.open(Location.parse(stored / "dataset"))) == dict(log.groupby("user").item.agg(list))


@each_model
def test_a_stored_model_gives_the_lists_that_it_gave(stored, model):
    assert_gives_its_lists(stored, model)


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


@pytest.mark.parametrize(
    ("name", "size", "loss"), [("default", 1, 6.8754518), ("refit", 1, 10.3698302), ("zero2", 2, 10.2975407)]
)
def test_a_stored_run_gives_its_lists_and_its_command_trains_on_as_it_did(
    stored_runs, workers, monkeypatch, capsys, name, size, loss
):
    """`loss` is what 0.1.0 gave for a third epoch with dropout turned off, since its masks are another release's."""
    monkeypatch.setattr(training, "launch", workers.launch(size))
    gave = assert_gives_its_lists(stored_runs, name)
    train(*gave["command"])
    assert capsys.readouterr().out.count("This run is finished") == 1
    assert_gives_its_lists(stored_runs, name)
    for file in (stored_runs / name / "run.json", stored_runs / name / "config.yaml"):
        file.write_text(re.sub(r'(dropout"?): 0.5', r"\1: 0.0", file.read_text()))
    train(*gave["command"], "train.epochs=3")
    losses = [record["loss"] for record in history_of(stored_runs / name)]
    assert losses == pytest.approx([*gave["losses_when_continued"][:2], loss], rel=1e-4)


def test_a_stored_search_keeps_its_trials(stored_runs, capsys):
    found = json.loads((stored_runs / "search/search.json").read_text())["trials"]
    assert tune(*json.loads((stored_runs / "search-command.json").read_text())).trials == found
    assert "2 trials, of which 2 have ended" in capsys.readouterr().out
