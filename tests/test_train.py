import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from seqrec_dist.errors import UserError
from seqrec_dist.train import train
from tests.support import TINY, command, history_of, metrics_of, prepared, previewed, run_command, write_log


def test_the_built_in_log_is_learned_and_the_run_has_its_files():
    done = run_command("train.epochs=8")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\x1b" not in done.stdout
    assert "\r" not in done.stdout
    run = Path(re.search(r"^Run: (.*)", done.stdout, re.MULTILINE)[1])
    assert run.parent == Path.home() / "seqrec_runs"

    metrics = metrics_of(run)
    assert metrics["test"]["full"]["ndcg@10"] > 20 * metrics["baselines"]["popularity"]["full"]["ndcg@10"]
    assert f"{metrics['test']['sampled100']['mrr']:.4f}" in done.stdout
    assert [record["epoch"] for record in history_of(run)] == list(range(1, 9))
    assert previewed([str(run / "config.yaml")]).eval.exclude_seen is False, "this log's users repeat items"
    assert pq.read_table(run / "model/items.parquet").column_names == ["item_id", "train_count"]
    assert {file.suffix for file in (run / "model").iterdir()} == {".json", ".parquet", ".safetensors"}


def test_a_terminal_gets_a_progress_bar_in_place_of_lines(small_log, tmp_path):
    reader, terminal = pty.openpty()
    arguments = command(f"data.path={small_log}", f"run.dir={tmp_path}", *TINY)
    with subprocess.Popen(arguments, stdout=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = subprocess.run(["cat"], stdin=reader, capture_output=True, check=False).stdout.decode()
    os.close(reader)
    assert process.returncode == 0
    assert re.search(r"epoch 2 .*━.*targets/s.*left", shown)
    assert "valid full" not in shown


@pytest.mark.parametrize(
    ("argument", "message"),
    [("train.epoch=1", "nearest is train.epochs"), ("data.path=nowhere.csv", "nowhere.csv does not exist")],
)
def test_bad_input_exits_with_its_cause_and_leaves_nothing(tmp_path, argument, message):
    done = run_command(argument, f"run.dir={tmp_path / 'run'}")
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("loss", ["bce", "bpr", "sampled_softmax"])
@pytest.mark.parametrize("model", ["sasrec", "dt4sr"])
def test_each_model_learns_with_each_loss(tmp_path, model, loss):
    size = {"name": model, "dim": 16, "layers": 1, "dropout": 0.1}
    settings = {"epochs": 10, "lr": 0.01, "batch_size": 256, "refit": False}
    metrics = train(run={"dir": tmp_path}, model=size, loss={"name": loss}, train=settings).metrics
    assert metrics["test"]["full"]["hr@10"] > 5 * metrics["baselines"]["popularity"]["full"]["hr@10"]


def test_a_prepared_dataset_trains_like_its_log(small_log, tmp_path):
    dataset = prepared(small_log, "data.ties=file")
    from_log = train(f"data.path={small_log}", f"run.dir={tmp_path / 'a'}", *TINY)
    assert train(f"data.path={dataset.folder}", f"run.dir={tmp_path / 'b'}", *TINY).metrics == from_log.metrics
    with pytest.raises(UserError, match=r"was prepared with data\.ties=file"):
        train(f"data.path={dataset.folder}", "data.ties=shuffle")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.dim=1000000", r"at least [\d,.]+ GB, and its device has .* model\.dim=1000000"),
        ("loss.negatives=1000000 loss.sampling=per_position model.dim=4096", r"lower loss\.negatives=1000000"),
        ("cluster.workers=100000", r"cluster\.workers=100000 would need at least 30,000 GB"),
    ],
)
def test_sizes_that_cannot_fit_are_refused_by_name(small_log, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        train(f"data.path={small_log}", f"run.dir={tmp_path}", *arguments.split())


def test_a_time_cut_that_leaves_nothing_to_test_is_refused_before_training(tmp_path):
    rows = (f"s{session},i{step},{10 * session + step}\n" for session in range(9) for step in range(4))
    (tmp_path / "log.csv").write_text("user,item,time\n" + "".join(rows))
    with pytest.raises(UserError, match=r"both sides of data\.cut=55"):
        train(
            f"data.path={tmp_path / 'log.csv'}",
            f"run.dir={tmp_path / 'run'}",
            "data.split=time",
            "data.cut=55",
            "eval.targets=first",
        )
    assert not (tmp_path / "run/checkpoints").exists()


def test_a_log_with_nothing_to_learn_is_refused(tmp_path):
    with pytest.raises(UserError, match="No user has two training events"):
        train(f"data.path={write_log(tmp_path / 'log.csv', [[1], [2, 3, 4]])}", f"run.dir={tmp_path / 'run'}")


@pytest.mark.slow
def test_the_gpu_benchmarks_checks_pass_on_the_cpu():
    script = Path(__file__).parents[1] / "benchmarks/gpu.py"
    done = subprocess.run(
        [sys.executable, script, "--device", "cpu", "--quick"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok  ") == 4
    assert "targets/s" in done.stdout
