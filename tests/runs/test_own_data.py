"""What happens to a log, a shared dataset or the run's first folder does not reach the run."""

import os
import shutil

import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.data.build import builder
from seqrec_dist.data.logs.source import find_source
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.evaluate import evaluate
from seqrec_dist.prepare import prepare
from seqrec_dist.recommend import recommend
from seqrec_dist.train import train
from tests.support import TINY, assert_same_run, history_of, metrics_of, unpacked, write_log


def listed_users(run, out, *arguments):
    recommend(f"run.dir={run}", f"out={out / 'lists.parquet'}", *arguments)
    return set(pd.read_parquet(out / "lists.parquet").user_id)


@pytest.mark.parametrize("links", [True, False])
def test_preparing_a_shared_dataset_anew_changes_nothing_for_its_runs(
    small_log, workers, tmp_path, monkeypatch, capsys, links
):
    def on_another_disk(*_):
        raise OSError("Invalid cross-device link")

    monkeypatch.setattr(os, "link", os.link if links else on_another_disk)
    shared, run = tmp_path / "shared", tmp_path / "run"
    prepare(f"data.path={small_log}", f"out={shared}", "data.min_events=2")
    arguments = [f"data.path={shared}", *TINY]
    train(*arguments, f"run.dir={tmp_path / 'whole'}")
    with pytest.raises(Stopped):
        workers.train(1, run, *arguments, stop_at=3)
    prepare(f"data.path={write_log(tmp_path / 'other.csv', [[1, 2, 3, 4]])}", f"out={shared}")

    train(*arguments, f"run.dir={run}")
    assert "goes on with its own copy" in capsys.readouterr().out
    assert_same_run(run, tmp_path / "whole")
    assert evaluate(f"run.dir={run}") == metrics_of(tmp_path / "whole")
    assert len(listed_users(run, tmp_path)) == 90
    with pytest.raises(UserError, match=r"prepared anew .* choose another run\.dir"):
        train(*arguments, f"run.dir={run}")
    shutil.rmtree(shared)
    assert train(*arguments, f"run.dir={run}", "train.epochs=3") == train(f"run.dir={tmp_path / 'run'}")
    assert len(history_of(run)) == 3


def test_a_run_resumes_on_its_own_data_after_its_log_has_grown_or_gone(tmp_path):
    log, run = write_log(tmp_path / "log.csv", [range(6)] * 3), tmp_path / "run"
    train(f"data.path={log}", f"run.dir={run}", *TINY)
    write_log(log, [range(6)] * 4)
    with pytest.raises(UserError, match=r"other content .* leave data\.path out"):
        train(f"data.path={log}", f"run.dir={run}", "train.epochs=3")
    train(f"run.dir={run}", "train.epochs=3")
    log.unlink()
    train(f"data.path={log}", f"run.dir={run}", "train.epochs=4")
    assert [record["targets"] for record in history_of(run)] == [9] * 4


def test_a_stored_run_takes_a_copy_when_it_next_starts_and_until_then_refuses_other_data(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("version-1", tmp_path))
    users = listed_users("hstu", tmp_path)
    train("run.dir=sasrec", "train.epochs=3")
    prepare(f"data.path={write_log(tmp_path / 'other.csv', [[1, 2, 3, 4]])}", "out=dataset")
    assert listed_users("sasrec", tmp_path) == users
    with pytest.raises(UserError, match="is gone, or was prepared anew"):
        listed_users("hstu", tmp_path)


def test_a_stored_run_that_is_given_its_raw_log_resumes_on_the_dataset_that_it_had(tmp_path, monkeypatch):
    monkeypatch.chdir(unpacked("version-1", tmp_path))
    monkeypatch.setattr(builder, "_build", None)
    assert len(history_of(train("run.dir=sasrec", "data.path=log.csv", "train.epochs=3"))) == 3


def test_a_moved_run_keeps_its_users_when_another_takes_its_place(tmp_path):
    def fit(user):
        seqrec_dist.fit(pd.DataFrame({"user": user, "item": range(6)}), *TINY, "eval.exclude_seen=false", dir=first)

    first, moved = tmp_path / "run", tmp_path / "moved"
    fit("ours")
    first.rename(moved)
    fit("theirs")
    assert listed_users(moved, tmp_path) == {"ours"}
    train(moved / "config.yaml", f"run.dir={tmp_path / 'again'}")
    assert listed_users(tmp_path / "again", tmp_path) == {"ours"}


def test_a_copys_config_stands_for_the_copy(small_log, tmp_path):
    run = train(f"data.path={small_log}", f"run.dir={tmp_path / 'run'}", *TINY)
    copy = shutil.copytree(run, tmp_path / "copy")
    evaluate(copy / "config.yaml")
    assert [file.parent for file in tmp_path.glob("*/evaluation.json")] == [copy]
    assert train(copy / "config.yaml", "train.epochs=3").dir == str(copy)
    assert (len(history_of(run)), len(history_of(copy))) == (2, 3)


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.parquet"])
def test_a_run_within_its_logs_folder_resumes(small_log, tmp_path, pattern):
    (tmp_path / "day=1").mkdir()
    pd.read_csv(small_log).to_parquet(tmp_path / "day=1/events.parquet")
    arguments = [f"data.path={tmp_path}{pattern}", f"run.dir={tmp_path / 'runs/first'}", *TINY]
    train(*arguments)
    prepare(arguments[0], f"out={tmp_path / 'dataset'}")
    if not pattern:
        listed_users(tmp_path / "runs/first", tmp_path / "runs/first")
    assert len(history_of(train(*arguments, "train.epochs=3"))) == 3


def test_a_users_own_manifest_hides_no_folder_of_a_log(tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "day/manifest.json").write_text('{"rows": 2}')
    write_log(tmp_path / "day/log.csv", [[1, 2]])
    assert [file.name for file in find_source(f"{tmp_path}/*/*.csv", None, print).files] == ["log.csv"]


@pytest.mark.parametrize("pattern", ["", "/*"])
def test_a_run_in_the_logs_very_folder_is_refused_before_it_writes(small_log, tmp_path, pattern):
    shutil.copy(small_log, tmp_path)
    with pytest.raises(UserError, match="Choose a folder within it"):
        train(f"data.path={tmp_path}{pattern}", f"run.dir={tmp_path}")
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("reading", ["data.min_events=5", "data.min_events=3 data.split=time data.cut=4"])
def test_the_lists_cover_every_user_and_event_that_a_k_core_or_cut_dropped(small_log, tmp_path, reading):
    log = shutil.copy(small_log, tmp_path / "log.csv")
    dataset = prepare(f"data.path={log}", f"out={tmp_path / 'dataset'}", *reading.split())
    log.unlink()
    run = train(f"data.path={dataset.folder}", f"run.dir={tmp_path / 'run'}", *TINY)
    histories = pd.read_csv(small_log).groupby("user").item.agg(list)
    assert dataset.manifest.users < len(histories)
    for arguments in ([], [f"data.path={dataset.folder}"]):
        listed_users(run.dir, tmp_path, *arguments)
        lists = pd.read_parquet(tmp_path / "lists.parquet").groupby("user_id").item_id.agg(list)
        assert lists.to_dict() == dict(zip(histories.index, seqrec_dist.load(run).recommend(histories), strict=True))


def test_a_stored_run_finds_the_users_that_its_k_core_dropped_in_its_raw_log(small_log, tmp_path, capsys):
    log, manifest = shutil.copy(small_log, tmp_path / "log.csv"), tmp_path / "run/data/manifest.json"
    run = train(f"data.path={log}", f"run.dir={tmp_path / 'run'}", *TINY, "data.min_events=5")
    # As version 1 wrote it.
    manifest.write_text("".join(line for line in manifest.read_text().splitlines() if "events_file" not in line))
    assert len(listed_users(run.dir, tmp_path)) == 90
    write_log(log, [[1, 2, 3]])
    assert len(listed_users(run.dir, tmp_path)) == run.metrics["test"]["full"]["users"]
    assert "lacks what its cut or k-core dropped" in capsys.readouterr().out
