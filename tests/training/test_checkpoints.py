import errno
import json
import os
import random
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from seqrec_dist.core.storage import Location
from seqrec_dist.errors import Stopped, UserError
from seqrec_dist.tables import sharded
from seqrec_dist.training.checkpoints import keeper
from tests.support import LIKE_SGD, TINY, assert_same_run, command, flip_a_bit, history_of, wait_until


@pytest.fixture
def arguments(small_log):
    return [f"data.path={small_log}", *TINY, "train.epochs=3", "checkpoint.every_steps=2"]


def saved_steps(run):
    return sorted(int(marker.parent.name[5:]) for marker in Path(run).glob("checkpoints/step-*/commit.json"))


@pytest.mark.parametrize(
    ("size", "extra"),
    [
        (1, "train.average_epochs=1 train.weight_decay=0.1 train.decay_epochs=2"),
        (2, "train.zero_stage=1 model.name=dt4sr loss.hard_negatives=4"),
        (2, "train.precision=fp16 train.accumulation=2 train.table_optimizer=rowwise"),
        (1, "train.precision=bf16 train.accumulation=2 loss.hard_negatives=4 loss.sampling=mixed"),
        (3, "train.zero_stage=3 train.average_epochs=1 model.name=hstu"),
    ],
)
def test_a_run_stopped_mid_epoch_resumes_bit_for_bit_with_dropout(workers, arguments, tmp_path, size, extra):
    arguments += ["model.dropout=0.4", *extra.split()]
    workers.train(size, tmp_path / "whole", *arguments)
    for steps, reached in ((3, 3), (2, 5), (4, 9)):  # only the last worker asks to stop
        with pytest.raises(Stopped, match=f"step {reached}"):
            workers.train(size, tmp_path / "run", *arguments, stop_at=steps)
    assert "Resumed at step 9" in workers.train(size, tmp_path / "run", *arguments)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("stage", [0, 2, *(pytest.param(stage, marks=pytest.mark.slow) for stage in (1, 3))])
def test_two_workers_checkpoint_resumes_on_one_and_on_three(workers, arguments, tmp_path, stage):
    # This epsilon keeps rounding small, yet leaves both of Adam's moments and its step count a say in the update.
    arguments += [f"train.zero_stage={stage}", "train.eps=0.01", "train.lr=0.003", "eval.every_epochs=3"]
    workers.train(2, tmp_path / "whole", *arguments)
    with pytest.raises(Stopped):
        workers.train(2, tmp_path / "stopped", *arguments, stop_at=7)
    for size in (1, 3):
        shutil.copytree(tmp_path / "stopped", tmp_path / str(size))
        assert "Resumed at step 7" in workers.train(size, tmp_path / str(size), *arguments)
        assert_same_run(tmp_path / str(size), tmp_path / "whole", tolerance=2e-5)


def test_a_table_saved_in_chunks_is_resharded(workers, arguments, tmp_path, monkeypatch):
    arguments += LIKE_SGD
    workers.train(1, tmp_path / "whole", *arguments)
    monkeypatch.setattr(sharded, "BLOCK_BYTES", 4 * 8 * 6)
    with pytest.raises(Stopped):
        workers.train(1, tmp_path / "run", *arguments, stop_at=7)
    assert len(list(tmp_path.glob("run/checkpoints/step-*7/table/*.distcp"))) == 3 * 7
    workers.train(3, tmp_path / "run", *arguments)
    assert_same_run(tmp_path / "run", tmp_path / "whole", tolerance=1e-5)


@pytest.mark.parametrize(
    ("pattern", "harm"),
    [
        ("step-*6/table/__1_0.distcp", flip_a_bit),
        ("step-*6/deepspeed/*.pt", lambda file: file.write_bytes(b"")),
        ("step-*6/table/.metadata", Path.unlink),
        ("step-*6/commit.json", flip_a_bit),
        ("step-*6/commit.json", Path.unlink),
        ("best-*5/dense.safetensors", flip_a_bit),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(workers, arguments, tmp_path, pattern, harm):
    workers.train(2, tmp_path / "whole", *arguments)
    with pytest.raises(Stopped):
        workers.train(2, tmp_path / "run", *arguments, stop_at=6)
    (file,) = (tmp_path / "run/checkpoints").glob(pattern)
    harm(file)
    notes = workers.train(2, tmp_path / "run", *arguments)
    assert "step-000000006 cannot be used" in notes
    assert "Resumed at step 4" in notes
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_lost_best_model_does_not_lose_the_run(workers, arguments, tmp_path):
    workers.train(1, tmp_path, *arguments)
    for best in tmp_path.glob("checkpoints/best-*"):
        shutil.rmtree(best)
    notes = workers.train(1, tmp_path, *arguments, "train.epochs=4")
    assert "Resumed at step 15" in notes
    assert "best model so far is damaged" in notes
    assert len(history_of(tmp_path)) == 4


def test_patience_starts_anew_when_the_best_model_is_lost(workers, arguments, tmp_path):
    arguments += ["train.lr=1e-12", "train.weight_decay=0", "train.epochs=20"]  # so no epoch beats the first
    workers.train(1, tmp_path, *arguments, "train.patience=2")
    assert len(history_of(tmp_path)) == 3
    for best in tmp_path.glob("checkpoints/best-*"):
        shutil.rmtree(best)
    workers.train(1, tmp_path, *arguments, "train.patience=3")
    assert len(history_of(tmp_path)) == 7, "the fourth epoch is the best one left"


def test_nothing_is_removed_when_every_checkpoint_is_damaged(workers, arguments, tmp_path):
    workers.train(1, tmp_path, *arguments)
    for file in tmp_path.glob("checkpoints/step-*/deepspeed/*.pt"):
        flip_a_bit(file)
    with pytest.raises(UserError, match="Every checkpoint"):
        workers.train(1, tmp_path, *arguments)
    assert saved_steps(tmp_path) == [12, 14, 15]


def test_only_the_last_few_checkpoints_and_their_best_models_are_kept(workers, arguments, tmp_path):
    workers.train(2, tmp_path, *arguments, "train.epochs=8", "train.lr=0.02", "checkpoint.keep=2")
    markers = [json.loads(file.read_text()) for file in tmp_path.glob("checkpoints/step-*/commit.json")]
    expected = {"step-000000038", "step-000000040"} | {f"best-{m['progress']['best_step']:09d}" for m in markers}
    assert {folder.name for folder in (tmp_path / "checkpoints").iterdir()} == expected


def test_checkpoints_are_also_taken_by_time(workers, small_log, tmp_path):
    workers.train(2, tmp_path, f"data.path={small_log}", *TINY, "train.epochs=10", "checkpoint.every_seconds=1e-6")
    assert len(saved_steps(tmp_path)) == 3


def test_a_full_disk_loses_no_earlier_checkpoint(workers, arguments, tmp_path, monkeypatch):
    workers.train(1, tmp_path / "whole", *arguments)
    with pytest.raises(Stopped):
        workers.train(1, tmp_path / "run", *arguments, stop_at=6)

    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UserError, match="is full"):  # noqa: PT012
        patch.setattr(keeper, "save_table", no_space)
        workers.train(1, tmp_path / "run", *arguments)
    assert saved_steps(tmp_path / "run") == [2, 4, 6]
    workers.train(1, tmp_path / "run", *arguments)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_training_goes_on_while_a_checkpoint_is_on_its_way(workers, arguments, tmp_path, monkeypatch):
    move, epochs_before_commit = Location.move_to, []

    def slow_move(file, target):
        if "step-000000002/table" in target.path and not epochs_before_commit:
            for _ in range(3000):
                if history_of(tmp_path):
                    break
                threading.Event().wait(0.01)
            epochs_before_commit.append(len(history_of(tmp_path)))
        move(file, target)

    monkeypatch.setattr(Location, "move_to", slow_move)
    workers.train(1, tmp_path, *arguments)
    assert epochs_before_commit[0] >= 1


@pytest.mark.slow
def test_kills_and_signals_at_random_moments_change_nothing(workers, arguments, tmp_path):
    arguments += ["model.dropout=0.4", "train.epochs=20", "train.patience=0", "checkpoint.every_steps=1"]
    arguments += ["cluster.threads=1"]
    workers.train(1, tmp_path / "whole", *arguments)
    run, chance = tmp_path / "run", random.Random(0)
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        goal = max(saved_steps(run), default=0) + chance.randint(2, 12)
        with subprocess.Popen(command(*arguments, f"run.dir={run}"), stdout=-1, stderr=-1, text=True) as process:
            wait_until(lambda goal=goal: max(saved_steps(run), default=0) >= goal, process)
            process.send_signal(number)
            output, errors = process.communicate()
        if number != signal.SIGKILL:
            assert (process.returncode, errors) == (75, "")
            assert f"Stopped and saved at step {max(saved_steps(run))}" in output
    workers.train(1, run, *arguments)
    assert_same_run(run, tmp_path / "whole")
