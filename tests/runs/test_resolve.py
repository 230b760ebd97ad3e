"""Which settings a run resumes with, and that an upgrade neither moves nor refuses it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from seqrec_dist.config.given import read_given
from seqrec_dist.errors import UserError
from seqrec_dist.runs.opening import open_run
from seqrec_dist.train import train
from tests.support import TINY, history_of, prepared, write_log

TOP = Path(__file__).parents[2]


def opened(*arguments):
    with open_run(read_given(arguments), print) as run:
        return run.settings


def test_the_default_folder_follows_the_data_and_the_given_settings_that_matter(small_log, tmp_path):
    def folder(*arguments):
        return Path(opened(*arguments, f"data.path={copy}").run.dir)

    copy = tmp_path / "small.csv"
    copy.write_bytes(small_log.read_bytes())
    first = Path(opened(f"data.path={small_log}").run.dir)
    assert first.name.startswith("small-")
    assert folder("train.epochs=3", "cluster.workers=2") == first
    assert folder("model.dim=8", "train.lr=1e-2") == folder("train.lr=0.01", "model.dim=8") != first
    assert len({first, folder("quick"), folder("sasrec-paper")}) == 3
    one, other = (prepared(copy, f"data.min_events={least}").folder.path for least in (1, 3))
    assert opened(f"data.path={one}").run.dir[-10:] != opened(f"data.path={other}").run.dir[-10:]
    write_log(copy, [[1, 2, 3, 4]])
    assert folder() != first


def test_a_run_keeps_what_was_chosen_whether_it_is_left_open_or_spelled_out(small_log, tmp_path, capsys):
    arguments = [f"data.path={small_log}", f"run.dir={tmp_path}", "model.dropout=0.1"]
    train(*arguments, "train.max_steps=1")
    assert "model.dim=64 " in capsys.readouterr().out
    train(*arguments, "train.max_steps=2", "loss.sampling=auto", "eval.exclude_seen=null")
    assert train(str(tmp_path / "config.yaml"), "train.max_steps=3").metrics["step"] == 3
    with pytest.raises(UserError, match=r"train\.batch_size was 16 and is now 256"):
        train(*arguments, "train.batch_size=256")


def test_a_resumed_run_keeps_each_value_that_is_not_given_but_for_the_clusters(small_log, tmp_path):
    arguments = [f"data.path={small_log}", "data.min_events=2", *TINY, "loss.name=gbce", "loss.calibration=0.5"]
    train(*arguments, "checkpoint.keep=5", "cluster.threads=1", f"run.dir={tmp_path}")
    settings = opened(f"run.dir={tmp_path}", "loss.calibration=0.5")
    assert (settings.data.path, settings.data.min_events, settings.model.dim) == (str(small_log), 2, 8)
    assert (settings.train.epochs, settings.checkpoint.keep, settings.cluster.threads) == (2, 5, None)
    train(f"run.dir={tmp_path}", "train.epochs=3")
    assert len(history_of(tmp_path)) == 3


def test_the_runs_own_command_without_its_limit_lifts_the_limit(small_log, tmp_path):
    arguments = [f"data.path={small_log}", f"run.dir={tmp_path}", "model.dim=8"]
    train(*arguments, "train.epochs=1", "train.max_steps=1")
    assert (opened(*arguments).train.epochs, opened(*arguments).train.max_steps) == (80, None)
    assert (opened(*arguments[:2]).train.epochs, opened(*arguments[:2]).train.max_steps) == (1, 1)


NEW_KEY = """    boost: float = option(2.0, "New.", before=1.0)
    table_lr_scale: float = option(5.0,"""
RESUME = """
import sys
from seqrec_dist.config.given import read_given
from seqrec_dist.config.recipes import settings_yaml
from seqrec_dist.runs.opening import open_run
for arguments in (sys.argv[1:], ["quick", *sys.argv[1:]], [*sys.argv[1:], "run.seed=1"]):
    with open_run(read_given(arguments), lambda text: None) as run:
        print(settings_yaml(run.settings), "---", sep="")
"""


def test_a_release_with_new_keys_defaults_and_recipes_finds_and_resumes_a_run_as_it_was(small_log, tmp_path):
    arguments = [f"data.path={small_log}", "train.max_steps=1", "model.max_len=7"]
    runs = [train(*recipe, *arguments).dir for recipe in ([], ["quick"])]
    for folder in ("seqrec_dist", "configs"):
        shutil.copytree(TOP / folder, tmp_path / folder)
    for file, old, new in (
        ("seqrec_dist/training/settings.py", r"    table_lr_scale: float = option\(3\.0,", NEW_KEY),
        ("seqrec_dist/data/settings.py", "    ties: str", '    trim: int = option(3, "New.", before=0)\n    ties: str'),
        ("seqrec_dist/runs/defaults.py", r'"model\.dropout", .*', '"model.dropout", 0.1)'),
        ("configs/quick.yaml", "lr: 0.005", "lr: 0.5\n  boost: 7"),
    ):
        text, count = re.subn(old, new, (tmp_path / file).read_text())
        assert count == 1, file
        (tmp_path / file).write_text(text)

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", RESUME, *arguments], cwd=tmp_path, env=environment)
    *resumed, fresh, _ = yaml.safe_load_all(output)
    for run, settings in zip(runs, resumed, strict=True):
        assert (settings["train"].pop("boost"), settings["data"].pop("trim")) == (1, 0)
        assert settings == yaml.safe_load(Path(run, "config.yaml").read_text())
    assert (fresh["train"]["boost"], fresh["train"]["table_lr_scale"], fresh["model"]["dropout"]) == (2, 5, 0.1)
