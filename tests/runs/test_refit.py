"""What a run serves has learned from all events, and what it reports has not."""

import shutil

import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.errors import Stopped
from seqrec_dist.recommend import recommend
from seqrec_dist.runs import training
from seqrec_dist.runs.refit import refit_epochs
from seqrec_dist.train import train
from tests.support import (
    LIKE_SGD,
    TINY,
    assert_same_run,
    history_of,
    manifest_of,
    prepared,
    served_scores,
    unpacked,
    write_log,
)

REFIT = (*TINY, "train.refit=true")


def refit_of(run):
    (folder,) = run.glob("refit-*")
    return folder


def trained_counts(folder):
    return pd.read_parquet(folder / "model/items.parquet").set_index("item_id").train_count.to_dict()


def launch_on(workers, monkeypatch, size=1, refit_stops_at=None):
    def launch(task, *_, **__):
        return workers.work(size, task.job, refit_stops_at if task.job.purpose == "refit" else None)

    monkeypatch.setattr(training, "launch", launch)


def test_by_default_the_served_model_knows_what_only_the_held_out_events_tell(tmp_path, capsys):
    log = write_log(tmp_path / "log.csv", [[user % 20, 20 + user % 7, 30, 31, 32] for user in range(400)])
    run = seqrec_dist.fit(log, epochs=6, dim=16, lr=0.02, dir=tmp_path / "run")
    served, chosen = seqrec_dist.load(run), seqrec_dist.load(tmp_path / "run/model")
    histories = [["i3", "i23", "i30"], ["i3", "i23", "i30", "i31"]]
    assert served.recommend(histories, k=1) == [["i31"], ["i32"]] != chosen.recommend(histories, k=1)
    assert run.metrics["test"]["full"]["hr@1"] == 0
    assert repr(served).endswith("from all events of its log, up to 1970-01-01T00:00:04+00:00")
    assert repr(chosen).endswith("without the held-out events, up to 1970-01-01T00:00:02+00:00")
    assert served.description in capsys.readouterr().out
    recommend(f"run.dir={run.dir}", f"out={tmp_path / 'lists'}")
    assert served.description in capsys.readouterr().out


@pytest.mark.parametrize("extra", ["model.name=hstu loss.sampling=in_batch loss.negatives=40", "data.time=none"])
def test_a_refit_is_a_warm_start_on_all_events_and_leaves_the_runs_results_alone(small_log, tmp_path, extra):
    arguments = [f"data.path={small_log}", *TINY, "train.epochs=8", "train.windows=true", *extra.split()]
    without = train(*arguments, f"run.dir={tmp_path / 'without'}")
    assert train(*arguments, f"run.dir={tmp_path / 'run'}", "train.refit=true").metrics == without.metrics
    assert_same_run(tmp_path / "run", without)
    refit = refit_of(tmp_path / "run")
    warm = [f"train.init_from={without.dir}", "train.old_weight=1", f"train.epochs={len(history_of(refit))}"]
    train(*arguments, *warm, "data.split=none", f"run.dir={tmp_path / 'warm'}")
    assert_same_run(refit, tmp_path / "warm")
    assert served_scores(tmp_path / "run") == served_scores(tmp_path / "warm") != served_scores(without)


@pytest.mark.parametrize("reading", ["", "data.split=time data.cut=5", "data.split=time data.cut=5 data.min_events=2"])
def test_a_prepared_dataset_refits_on_all_events_without_its_log(tmp_path, reading):
    histories = [[user % 4, 4, 5, 6, 7, 8 + user % 2, 10, 10] for user in range(8)] + [[0, 99]]
    log = write_log(tmp_path / "log.csv", histories)
    log.write_text(log.read_text() + "late,i50,7\nlate,i50,7\nlate,i4,8\nlate,i50,9\n")
    events = pd.read_csv(log).drop_duplicates()
    events = events[events.user != "u8"] if "min_events" in reading else events
    dataset = prepared(log, *reading.split())
    log.unlink()
    train(f"data.path={dataset.folder}", f"run.dir={tmp_path / 'run'}", *REFIT, "train.windows=true")
    assert trained_counts(refit_of(tmp_path / "run")) == events.item.value_counts().to_dict()
    assert history_of(refit_of(tmp_path / "run"))[0]["targets"] == len(events) - events.user.nunique()


def test_a_run_that_holds_nothing_out_needs_no_refit(small_log, tmp_path):
    train(f"data.path={small_log}", f"run.dir={tmp_path}", *REFIT, "data.split=none")
    assert not list(tmp_path.glob("refit-*"))
    assert seqrec_dist.load(tmp_path).description.count("\n") == 1


@pytest.mark.parametrize("size", [1, 2])
def test_a_stopped_refit_is_not_served_and_resumes_bit_for_bit(workers, small_log, tmp_path, monkeypatch, size):
    arguments = [f"data.path={small_log}", *REFIT, "model.dropout=0.3", "train.decay_epochs=2"]
    launch_on(workers, monkeypatch, size)
    train(*arguments, f"run.dir={tmp_path / 'whole'}")
    launch_on(workers, monkeypatch, size, refit_stops_at=2)
    for step in (2, 4):
        with pytest.raises(Stopped, match=f"step {step}"):
            train(*arguments, f"run.dir={tmp_path / 'run'}")
    assert served_scores(tmp_path / "run") == served_scores(tmp_path / "run/model")
    assert "refit is unfinished" in seqrec_dist.load(tmp_path / "run").description
    launch_on(workers, monkeypatch, size)
    train(f"run.dir={tmp_path / 'run'}")
    assert_same_run(refit_of(tmp_path / "run"), refit_of(tmp_path / "whole"))
    assert "unfinished" not in seqrec_dist.load(tmp_path / "run").description


def test_one_and_three_workers_compute_the_same_refit(workers, small_log, tmp_path, monkeypatch):
    for size in (1, 3):
        launch_on(workers, monkeypatch, size)
        arguments = ["model.name=dt4sr", "train.zero_stage=3", "data.split=time", "data.cut=3"]
        train(f"data.path={small_log}", *REFIT, *LIKE_SGD, *arguments, f"run.dir={tmp_path / str(size)}")
    assert_same_run(refit_of(tmp_path / "3"), refit_of(tmp_path / "1"), tolerance=1e-5)


@pytest.mark.parametrize("limit", ["train.max_steps=3", "train.epochs=1"])
def test_a_continued_run_serves_its_last_refit_until_the_next_and_ends_like_an_unbroken_one(
    workers, trained, tmp_path, monkeypatch, limit
):
    arguments, run = [f"data.path={trained / 'log.csv'}", *REFIT, "train.lr=0.01"], tmp_path / "run"
    further = "train.max_steps=9" if "steps" in limit else "train.epochs=3"
    train(*arguments, further, f"run.dir={tmp_path / 'whole'}")
    train(*arguments, limit, f"run.dir={run}")
    earlier = served_scores(run)
    kept = shutil.copytree(refit_of(run), run / "refit-1-kept")
    with monkeypatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
        launch_on(workers, patch, refit_stops_at=1)
        train(*arguments, further, f"run.dir={run}")
    assert served_scores(run) == earlier
    train(f"run.dir={run}")
    assert served_scores(run) == served_scores(tmp_path / "whole") != earlier == served_scores(kept)
    shutil.rmtree(kept)
    assert {file.name for file in refit_of(run).iterdir()} == {"model", "refit.json", "history.jsonl", "tensorboard"}


def test_a_finished_run_takes_up_a_refit_or_sets_it_aside_and_trains_nothing_twice(small_log, tmp_path, monkeypatch):
    train(f"data.path={small_log}", f"run.dir={tmp_path}", *TINY)
    chosen = served_scores(tmp_path)
    train(f"run.dir={tmp_path}", "train.refit=true")
    refitted = served_scores(tmp_path)
    shutil.rmtree(refit_of(tmp_path) / "model")
    train(f"run.dir={tmp_path}")
    monkeypatch.setattr(training, "launch", None)
    for arguments, expected in (([], refitted), (["train.refit=false"], chosen), ([], chosen)):
        train(f"run.dir={tmp_path}", *arguments)
        assert served_scores(tmp_path) == expected
    train(f"run.dir={tmp_path}", "train.refit=true")
    assert served_scores(tmp_path) == refitted != chosen


def test_a_stored_dataset_and_run_refit(tmp_path):
    stored = unpacked("version-1", tmp_path)
    train(f"run.dir={stored / 'hstu'}", f"data.path={stored / 'dataset'}", "train.refit=true")
    assert trained_counts(refit_of(stored / "hstu")) == pd.read_csv(stored / "log.csv").item.value_counts().to_dict()


@pytest.mark.parametrize(("chosen", "trained", "epochs"), [(1, 1, 1), (10, 200, 6), (40, 40, 12), (30, 36, 11)])
def test_a_refit_takes_three_fifths_of_the_chosen_epochs_or_of_the_runs_targets(chosen, trained, epochs):
    assert refit_epochs(manifest_of(users=100, items=50, train_events=300), chosen, trained) == epochs
