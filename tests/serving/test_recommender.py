import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.errors import UserError
from seqrec_dist.recommend import recommend
from tests.models.test_models import elu
from tests.support import weights_of


def test_loading_and_recommending_import_neither_ray_nor_deepspeed(trained):
    code = f"import sys, seqrec_dist; seqrec_dist.load({str(trained / 'dt4sr/model')!r}).recommend([['i1']])"
    code += "; print({'ray', 'deepspeed'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("name", ["sasrec", "dt4sr"])
def test_similar_items_are_nearest_by_cosine_or_wasserstein_distance(trained, name):
    model, table = seqrec_dist.load(trained / name), weights_of(trained / name)["table"].double().numpy()
    if name == "sasrec":
        table = table[:, :-1]  # without the items' biases
        likeness = table @ table[4] / np.linalg.norm(table, axis=1) / np.linalg.norm(table[4])
    else:
        z = np.hstack([table[:, :16], np.sqrt(elu(table[:, 16:]) + 1)])
        likeness = -((z - z[4]) ** 2).sum(1)
    (similar,) = model.similar_items([model.item_ids[4]], k=5)
    assert similar == [model.item_ids[item] for item in np.argsort(-likeness)[1:6]]
    np.testing.assert_allclose(similar.scores, -np.sort(-likeness)[1:6], atol=1e-4)


def test_attention_weights_equal_the_formula_for_the_first_block(trained):
    model, w = (
        seqrec_dist.load(trained / "sasrec"),
        {k: v.double().numpy() for k, v in weights_of(trained / "sasrec").items()},
    )
    weights = model.attention([model.item_ids[item] for item in (5, 2, 9, 7, 1)])
    assert {name: block.shape for name, block in weights.items()} == {f"encoder.blocks.{n}": (2, 5, 5) for n in (0, 1)}
    x, block = w["table"][[5, 2, 9, 7, 1]] * 4 + w["encoder.positions.weight"][1:], "encoder.blocks.0"
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * w[f"{block}.attention_norm.weight"]
    qkv = (x + w[f"{block}.attention_norm.bias"]) @ w[f"{block}.qkv.weight"].T + w[f"{block}.qkv.bias"]
    expected = np.tril(np.exp(qkv[:, :8] @ qkv[:, 16:24].T / np.sqrt(8)))
    np.testing.assert_allclose(weights[block][0], expected / expected.sum(1, keepdims=True), atol=1e-5)


def test_dt4sr_tells_its_uncertainty(trained):
    model, table = seqrec_dist.load(trained / "dt4sr"), weights_of(trained / "dt4sr")["table"].numpy()
    np.testing.assert_allclose(model.item_uncertainty(model.item_ids), (elu(table[:, 16:]) + 1).mean(1), rtol=1e-5)
    first, second, unknown = model.user_uncertainty([["i1"], ["i1", "i2"], ["new"]])
    assert 0 < first != second > 0
    assert np.isnan(unknown)
    with pytest.raises(UserError, match="sasrec has no uncertainty"):
        seqrec_dist.load(trained / "sasrec").item_uncertainty(["i1"])


def test_odd_requests_get_sensible_answers_or_clear_errors(trained):
    model = seqrec_dist.load(trained / "sasrec")
    assert model.recommend([]) == []
    empty, partly, everything = model.recommend([[], ["new", "i1"], model.item_ids], k=1000)
    assert (len(empty), empty.popular) == (len(model.item_ids), True)
    assert (len(partly), partly.popular, partly.skipped) == (len(model.item_ids) - 1, False, 1)
    assert everything == []
    with pytest.raises(UserError, match="Histories go in a list"):
        model.recommend(["i1", "i2"])
    with pytest.raises(UserError, match="no item 'new'"):
        model.similar_items(["i1", "new"])
    with pytest.raises(UserError, match="no model in"):
        seqrec_dist.load(trained)


@pytest.mark.parametrize("name", ["dt4sr", "hstu"])
def test_each_tower_and_block_has_causal_attention_weights(trained, name):
    model = seqrec_dist.load(trained / name)
    weights, towers = model.attention(model.item_ids[:4]), ["mean", "covariance"] if name == "dt4sr" else ["encoder"]
    assert list(weights) == [f"{tower}.blocks.{block}" for tower in towers for block in (0, 1)]
    assert all((block != 0).tolist() == [np.tri(4, dtype=bool).tolist()] * 2 for block in weights.values())


def test_hstu_with_times_gives_the_verbs_lists_and_refuses_times_that_do_not_fit(trained, tmp_path):
    model, users = seqrec_dist.load(trained / "hstu"), pd.read_csv(trained / "log.csv").groupby("user_id")
    histories, times = users.item_id.agg(list).tolist(), users.timestamp.agg(list).tolist()
    recommend(f"run.dir={trained / 'hstu'}", f"out={tmp_path / 'lists'}", "k=1")
    expected = pd.read_parquet(tmp_path / "lists").sort_values("user_id").score
    timed, timeless = ([found.scores[0] for found in model.recommend(histories, times=t)] for t in (times, None))
    np.testing.assert_allclose(timed, expected, atol=1e-4)
    assert np.abs(timeless - expected).max() > 1e-2
    with pytest.raises(UserError, match="a value for each of its events"):
        model.recommend([["i1", "i2"]], times=[[5]])
