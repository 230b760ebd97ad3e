from dataclasses import FrozenInstanceError

import numpy as np
import pytest

from seqrec_dist.config.checks import refuse_ignored
from seqrec_dist.config.given import read_given, spell_out
from seqrec_dist.config.recipes import recipe_names, settings_yaml
from seqrec_dist.config.schema import compose
from seqrec_dist.errors import UserError
from seqrec_dist.runs.resolve import preview
from tests.support import manifest_of, resolved


def load_settings(arguments, sections=None):
    """As `train` reads them before it has seen the log."""
    given = read_given(arguments, sections)
    refuse_ignored(given, [settings := preview(given)])
    return settings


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
        ("model.heads=5 model.dim=64", "does not divide"),
        ("train.zero_stage=4", "one of 0, 1, 2, 3"),
        ("train.lanes=500 train.batch_size=256", "exceeds train.batch_size"),
        ("eval.protocols=[sampled]", "sampledN"),
        ("eval.cutoffs=[0]", "at least 1"),
        ("eval.cutoffs=[a]", "a list"),
        ("eval.cutoffs=[1", "Cannot read"),
        ("eval.metric=auc", "hr@K"),
        ("data.path=", "empty"),
        ("sasrec", "The recipes are: dt4sr-grid, dt4sr-paper"),
        ("--epochs", "key=value"),
        ("model.name=my.module", "or your own as pkg.module:Class"),
        ("model.name=a:B train.compile=true", "no encoder or loss of your own"),
        ("model.name=hstu model.gated=true", "model.gated=True has no effect with model.name=hstu"),
        ("model.name=dt4sr model.temperature=0.2", "no effect with model.name=dt4sr"),
        ("sasrec-paper model.item_bias=true", "no effect with model.temperature=0"),
        ("model.options.depth=2", "no effect with model.name=sasrec"),
        ("model.name=a:B model.layers=3", "own settings go in model.options"),
        ("loss.name=softmax loss.negatives=8", "no effect with loss.name=softmax"),
        ("loss.calibration=0.5", "no effect with loss.name=sampled_softmax"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(argument, message):
    with pytest.raises(UserError, match=message):
        load_settings(argument.split())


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
    (tmp_path / "config.yaml").write_text(settings_yaml(settings))
    assert load_settings([str(tmp_path / "config.yaml")]) == settings


def test_the_recipes_hold_the_papers_settings():
    assert {"sasrec-paper", "sasrec-paper-ml1m", "dt4sr-paper"} <= set(recipe_names())
    sparse, dense, dt4sr = (
        resolved(manifest_of(6000, 3400, 10**6), name) for name in ("sasrec-paper", "sasrec-paper-ml1m", "dt4sr-paper")
    )
    assert (sparse.model.dim, sparse.model.max_len, sparse.model.dropout, sparse.model.temperature) == (50, 50, 0.5, 0)
    assert (sparse.loss.name, sparse.loss.negatives, sparse.loss.sampling) == ("bce", 1, "per_position")
    assert (dense.model.max_len, dense.model.dropout) == (200, 0.2)
    assert (dt4sr.model.name, dt4sr.model.dim, dt4sr.model.heads, dt4sr.loss.name) == ("dt4sr", 32, 2, "bpr")


@pytest.mark.parametrize(
    "arguments",
    [
        "model.name=hstu model.gated=false model.feed_forward=1",
        "model.name=dt4sr model.temperature=0",
        "quick model.name=dt4sr loss.name=softmax",
        "dt4sr-paper model.name=a:B",
    ],
)
def test_an_unread_key_passes_at_its_default_or_from_a_recipe_for_another_model(arguments):
    assert f"model.name={load_settings(arguments.split()).model.name}" in arguments


def test_a_recipe_answers_for_its_own_model_unless_a_run_wrote_it(tmp_path):
    (tmp_path / "config.yaml").write_text("model: {name: hstu, gated: true}")
    with pytest.raises(UserError, match="no effect"):
        load_settings([str(tmp_path / "config.yaml")])
    (tmp_path / "run.json").write_text("{}")
    assert load_settings([str(tmp_path / "config.yaml")]).model.gated


def test_numpy_values_paths_and_classes_are_taken_as_their_plain_forms(tmp_path):
    keywords = {
        "dim": np.int64(8),
        "lr": np.float32(0.1),
        "tied": np.False_,
        "cutoffs": np.array([3, 7]),
        "protocols": (np.str_("full"),),
        "dir": tmp_path,
        "model": UserError,
        "options": {"sizes": [np.int32(1)], "file": tmp_path / "${x}"},
        "deny": np.array([4, 5]),
        "allow": {"${x}"},
        "old_until": np.datetime64("2024-06-01"),
        "tune": {"space": {"train.lr": np.logspace(-2, -1, 2)}},
    }
    typed = ["model.dim=8", "train.lr=0.1", "model.tied=false", "eval.cutoffs=[3,7]", "eval.protocols=[full]"]
    typed += [f"run.dir={tmp_path}", "model.name=seqrec_dist.errors:UserError", "model.options.sizes=[1]"]
    typed += [f"model.options.file={tmp_path}/\\${{x}}", 'deny=["4", "5"]', "tune.space.train.lr=[0.01,0.1]"]
    typed += ['allow=["${x}"]', "train.old_until=2024-06-01"]
    settings = compose(read_given([], spell_out(keywords)).values)
    assert settings == compose(read_given(typed).values)
    assert settings.model.options == {"sizes": [1], "file": f"{tmp_path}/${{x}}"}


def test_settings_are_frozen():
    with pytest.raises(FrozenInstanceError):
        load_settings([]).model.dim = 3
