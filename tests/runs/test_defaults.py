from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.config.schema import compose, given_settings, load_settings, read_recipe
from seqrec_dist.errors import UserError
from seqrec_dist.runs import defaults
from seqrec_dist.train import train


def suited(users, items, events, *arguments):
    manifest = SimpleNamespace(users=users, items=items, train_events=events)
    dataset, named = SimpleNamespace(manifest=manifest, users=lambda split: users), given_settings(arguments, {})
    chosen = defaults.suit_log(compose(named), dataset, dict(named))
    assert set(chosen) <= defaults.KEYS
    return compose([*chosen.items(), *named])


def test_a_dense_log_gets_more_depth_and_less_dropout_and_a_huge_catalog_less_memory():
    sparse, dense, huge = suited(20_000, 12_000, 150_000), suited(6000, 3400, 10**6), suited(10**7, 10**7, 10**8)
    assert sparse.model.dropout > dense.model.dropout
    assert sparse.model.layers < dense.model.layers
    assert (sparse.model.item_bias, dense.model.item_bias) == (True, False)
    assert (huge.model.dim, huge.train.average_epochs) == (64, 0)
    assert huge.train.weight_decay < 0.1 * sparse.train.weight_decay


@given(
    st.integers(1, 10**9),
    st.integers(1, 10**9),
    st.integers(2, 10**5),
    st.sampled_from(["", "model.dim=25", "train.lanes=200", "loss.negatives=3", "loss.name=bce", "model.name=dt4sr"]),
)
def test_any_log_gets_valid_settings_that_fit_those_given(users, items, length, argument):
    settings = suited(users, items, users * length, *argument.split())
    assert (settings.loss.sampling == "per_position") == argument.startswith("loss.")


@pytest.mark.parametrize("recipe", ["sasrec-paper", "sasrec-paper-ml1m", "dt4sr-paper", "dt4sr-grid"])
def test_a_papers_recipe_leaves_nothing_to_the_log(recipe):
    assert {key for key in defaults.KEYS if not key.startswith("loss.")} <= set(dict(read_recipe(recipe)))
    assert suited(6000, 3400, 10**6, recipe) == load_settings([recipe])


def test_a_run_keeps_what_was_chosen_whether_it_is_left_open_or_spelled_out(small_log, tmp_path, capsys):
    arguments = [f"data.path={small_log}", f"run.dir={tmp_path}", "model.dropout=0.1"]
    train(*arguments, "train.max_steps=1")
    assert "model.dim=64 " in capsys.readouterr().out
    train(*arguments, "train.max_steps=2")
    assert train(str(tmp_path / "config.yaml"), "train.max_steps=3").metrics["step"] == 3
    with pytest.raises(UserError, match=r"train\.batch_size was 16 and is now 256"):
        train(*arguments, "train.batch_size=256")
