import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.config.recipes import read_recipe
from seqrec_dist.config.schema import ENTRIES
from tests.support import manifest_of, resolved


def chosen(users, items, events, *arguments):
    return resolved(manifest_of(users, items, events), *arguments)


def test_a_dense_log_gets_more_depth_and_less_dropout_and_a_huge_catalog_less_memory():
    sparse, dense, huge = chosen(20_000, 12_000, 150_000), chosen(6000, 3400, 10**6), chosen(10**7, 10**7, 10**8)
    assert sparse.model.dropout > dense.model.dropout
    assert sparse.model.layers < dense.model.layers
    assert (sparse.model.item_bias, dense.model.item_bias) == (True, False)
    assert (huge.model.dim, huge.train.average_epochs) == (64, 0)
    assert (sparse.model.temperature, dense.model.temperature, huge.model.temperature) == (0.08, 0.05, 0.045)
    assert (sparse.model.dropout, huge.model.dropout) == (0.5, 0.2)
    assert huge.train.weight_decay < 0.1 * sparse.train.weight_decay


def test_only_the_tuned_model_on_a_dense_log_gets_a_higher_rate():
    def rate(*arguments):
        return chosen(6000, 3400, 10**6, *arguments).train.lr

    assert rate() == 0.005
    assert {rate(other) for other in ("model.layers=8", "model.dim=512", "model.name=hstu", "loss.name=bce")} == {0.002}
    assert chosen(20_000, 12_000, 140_000).train.lr == 0.002


def test_hard_negatives_are_drawn_only_from_many_shared_ones():
    def hard(items, *arguments):
        return chosen(20_000, items, 150_000, *arguments).loss.hard_negatives

    assert hard(12_000) == hard(12_000, "model.name=dt4sr") == 32
    others = ("loss.negatives=256", "loss.sampling=per_position", "loss.name=gbce", "loss.hard_negatives=0")
    assert {hard(500), *(hard(12_000, other) for other in others)} == {0}


def test_a_costly_validation_is_rarer_and_a_given_patience_keeps_its_meaning():
    def schedule(users, items, events, *arguments):
        settings = chosen(users, items, events, *arguments)
        return settings.eval.every_epochs, settings.train.min_gain

    assert schedule(20_000, 12_000, 150_000) == (3, 0.01)
    assert schedule(6000, 3400, 10**6) == schedule(300, 150, 2000) == (1, 0.01)
    assert schedule(20_000, 12_000, 150_000, "train.patience=2") == (1, 0)
    assert schedule(20_000, 12_000, 150_000, "eval.protocols=[sampled100]") == (1, 0)


@given(
    st.integers(1, 10**9),
    st.integers(1, 10**9),
    st.integers(2, 10**5),
    st.sampled_from(
        [
            "",
            "model.dim=25",
            "model.heads=7",
            "train.lanes=500",
            "loss.negatives=3",
            "loss.name=bce",
            "model.name=dt4sr",
        ]
    ),
)
def test_any_log_gets_valid_settings_that_fit_those_given(users, items, length, argument):
    settings = chosen(users, items, users * length, *argument.split())
    assert (settings.loss.sampling == "per_position") == argument.startswith("loss.")
    assert settings.model.dim % settings.model.heads == 0
    assert settings.train.lanes <= settings.train.batch_size


@given(st.integers(1, 3000), st.integers(1, 4000), st.sampled_from([200, 1024, 5000]), st.booleans())
def test_a_step_has_at_most_6400_targets_at_any_length(users, targets, max_len, windows):
    arguments = [f"model.max_len={max_len}", f"train.windows={windows}"]
    sequences = users * (-(-targets // max_len) if windows else 1)
    batch_size = chosen(users, 5000, users * (targets + 1), *arguments).train.batch_size
    # Only a log that would take thousands of steps per epoch gets more.
    assert batch_size * min(targets, max_len) <= 6400 or sequences / batch_size > 1000


def test_without_windows_an_epoch_still_has_64_steps():
    assert chosen(2048, 500, 2048 * 1000, "train.windows=false").train.batch_size == 32


@pytest.mark.parametrize("recipe", ["sasrec-paper", "sasrec-paper-ml1m", "dt4sr-paper", "dt4sr-grid"])
def test_a_papers_recipe_leaves_nothing_to_the_log(recipe):
    by_log = {key for key, entry in ENTRIES.items() if entry.option.by_log and not key.startswith("loss.")}
    assert by_log <= read_recipe(recipe).values.keys()
    assert chosen(6000, 3400, 10**6, recipe) == chosen(20_000, 12_000, 150_000, recipe)
