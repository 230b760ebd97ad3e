import subprocess
import sys

import pytest

from seqrec_dist.config.schema import Settings, entries, load_settings, recipe_names, to_yaml
from seqrec_dist.errors import UserError
from tests.support import run_command

VERBS = ("prepare", "train", "evaluate", "recommend", "export", "tune")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.epoch=3", "nearest is train.epochs"),
        ("epochs=3", "nearest is train.epochs"),
        ("modle.dim=3", "nearest is model.dim"),
        ("model=dt4sr", "nearest is model.name"),
        ("train.epochs=many", "train.epochs=many is not valid: it must be a whole number"),
        ("train.epochs=2.5", "a whole number"),
        ("train.epochs=null", "a whole number"),
        ("train.epochs=0", "at least 1"),
        ("train.lr=.nan", "a finite number"),
        ("model.dropout=1", "below 1"),
        ("model.name=bert", "one of sasrec, dt4sr"),
        ("model.heads=5", "does not divide"),
        ("train.zero_stage=4", "one of 0, 1, 2, 3"),
        ("train.lanes=500", "exceeds train.batch_size"),
        ("eval.protocols=[sampled]", "sampledN"),
        ("eval.cutoffs=[0]", "at least 1"),
        ("eval.cutoffs=[a]", "a list"),
        ("eval.cutoffs=[1", "Cannot read"),
        ("eval.metric=auc", "hr@K"),
        ("data.path=", "empty"),
        ("sasrec", "The recipes are: dt4sr-grid, dt4sr-paper"),
        ("--epochs", "key=value"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(argument, message):
    with pytest.raises(UserError, match=message):
        load_settings([argument])


def test_later_sources_win(tmp_path):
    recipe = tmp_path / "mine.yaml"
    recipe.write_text("model: {dim: 16, layers: 3}\ntrain: {epochs: 7, lr: 1e-2}\n")
    settings = load_settings([str(recipe), "model.dim=32", "train.epochs=8"], {"train": {"epochs": 9}})
    assert (settings.model.layers, settings.model.dim, settings.train.epochs, settings.train.lr) == (3, 32, 9, 0.01)


def test_a_recipe_with_an_unknown_key_is_refused(tmp_path):
    (tmp_path / "mine.yaml").write_text("model: {width: 16}\ntrain: {}\n")
    with pytest.raises(UserError, match=r"no setting model\.width"):
        load_settings([str(tmp_path / "mine.yaml")])


@pytest.mark.parametrize("text", ["007", "no", "1e3", "a: b", "${oc.env:HOME}", r"a\${b}", "x=[1]", "'a' = 'b'"])
def test_text_stays_text_also_through_a_saved_recipe(text, tmp_path):
    settings = load_settings([f"data.item={text}"])
    assert settings.data.item == text
    (tmp_path / "config.yaml").write_text(to_yaml(settings))
    assert load_settings([str(tmp_path / "config.yaml")]) == settings


def test_the_recipes_hold_the_papers_settings():
    assert {"sasrec-paper", "sasrec-paper-ml1m", "dt4sr-paper"} <= set(recipe_names())
    sparse, dense, dt4sr = (load_settings([name]) for name in ("sasrec-paper", "sasrec-paper-ml1m", "dt4sr-paper"))
    assert (sparse.model.dim, sparse.model.max_len, sparse.model.dropout, sparse.model.temperature) == (50, 50, 0.5, 0)
    assert (sparse.loss.name, sparse.loss.negatives, sparse.loss.sampling) == ("bce", 1, "per_position")
    assert (dense.model.max_len, dense.model.dropout) == (200, 0.2)
    assert (dt4sr.model.name, dt4sr.model.dim, dt4sr.model.heads, dt4sr.loss.name) == ("dt4sr", 32, 2, "bpr")


def test_help_lists_every_key():
    text = "".join(run_command("--help", verb=verb).stdout for verb in VERBS)
    assert [entry.key for entry in entries(Settings()) if f"  {entry.key}=" not in text] == []


def test_the_verbs_import_nothing_heavy_before_the_settings_are_read():
    code = "import sys, " + ", ".join(f"seqrec_dist.{verb}" for verb in VERBS)
    code += "; print({'torch', 'ray', 'duckdb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
