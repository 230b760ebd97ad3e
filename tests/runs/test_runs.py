import shutil

import pytest

from seqrec_dist.errors import UserError
from seqrec_dist.train import train
from tests.support import TINY, assert_same_run, history_of, write_log


def snapshot(folder):
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.rglob("*") if file.is_file()}


def test_a_finished_run_does_no_more_and_higher_limits_continue_it(small_log, tmp_path, capsys):
    arguments = [f"data.path={small_log}", *TINY, "model.dropout=0.3"]
    train(*arguments, f"run.dir={tmp_path / 'whole'}", "train.epochs=4")
    run = tmp_path / "run"
    train(*arguments, f"run.dir={run}", "train.max_steps=7")
    assert [(record["epoch"], record["step"]) for record in history_of(run)] == [(1, 5), (2, 7)]
    first = train(*arguments, f"run.dir={run}")
    before = snapshot(run)
    capsys.readouterr()
    assert train(*arguments, f"run.dir={run}") == first
    assert "This run is finished" in capsys.readouterr().out
    assert snapshot(run) == before
    train(str(run / "config.yaml"), "train.epochs=4")
    assert_same_run(run, tmp_path / "whole")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.dim=16", r"model\.dim was 8 and is now 16"),
        ("run.seed=1", r"run\.seed was 0 and is now 1"),
        ("train.batch_size=8", r"train\.batch_size was 16"),
        ("eval.exclude_seen=false", r"eval\.exclude_seen"),
        ("data.ties=shuffle", r"data\.ties was auto"),
        ("data", "other content"),
    ],
)
def test_a_change_is_refused_by_name_and_nothing_is_overwritten(small_log, tmp_path, change, message):
    arguments = [f"data.path={small_log}", f"run.dir={tmp_path / 'run'}", *TINY, "train.max_steps=2"]
    train(*arguments)
    before = snapshot(tmp_path / "run")
    if change == "data":
        change = f"data.path={write_log(tmp_path / 'other.csv', [[1, 2, 3, 4]])}"
    with pytest.raises(UserError, match=message):
        train(*arguments, change)
    assert snapshot(tmp_path / "run") == before


def test_a_model_whose_checkpoints_were_removed_is_not_trained_over(small_log, tmp_path):
    train(f"data.path={small_log}", f"run.dir={tmp_path}", *TINY)
    shutil.rmtree(tmp_path / "checkpoints")
    before = snapshot(tmp_path / "model")
    with pytest.raises(UserError, match="no checkpoint to continue from"):
        train(f"data.path={small_log}", f"run.dir={tmp_path}", *TINY, "train.epochs=3")
    assert snapshot(tmp_path / "model") == before


@pytest.mark.parametrize("name", ["metrics.json", "history.jsonl"])
def test_truncated_results_are_named_and_the_advice_brings_them_back(small_log, tmp_path, name):
    whole = train(f"data.path={small_log}", f"run.dir={tmp_path}", *TINY)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:30])
    with pytest.raises(UserError, match=r"is damaged .* Remove metrics\.json"):
        train(f"run.dir={tmp_path}")
    (tmp_path / "metrics.json").unlink()
    assert (train(f"run.dir={tmp_path}"), len(history_of(tmp_path))) == (whole, 2)


def test_a_run_that_saved_nothing_takes_new_settings(small_log, tmp_path):
    arguments = [f"data.path={small_log}", f"run.dir={tmp_path}", *TINY, "model.temperature=0"]
    with pytest.raises(UserError, match="NaN"):
        train(*arguments, "train.lr=1e30")
    assert train(*arguments).metrics["step"] > 0


def test_a_folder_with_the_users_own_files_is_not_taken_for_a_run(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"is not a run, but holds config\.yaml"):
        train(f"run.dir={tmp_path}")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_run_never_lives_in_a_ray_jobs_temporary_folder(tmp_path, monkeypatch):
    job = tmp_path / "session/runtime_resources/working_dir_files/_ray_pkg_1"
    job.mkdir(parents=True)
    monkeypatch.chdir(job)
    with pytest.raises(UserError, match="temporary folder"):
        train("run.dir=runs/first")
