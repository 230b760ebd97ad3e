import numpy as np
import pytest
import torch

from seqrec_dist.batch import pack
from seqrec_dist.models.base import build_model
from seqrec_dist.models.dropout import Dropout
from seqrec_dist.models.settings import ModelSettings

DIM, HEADS, LAYERS, MAX_LEN = 6, 2, 2, 9
LENGTHS = np.array([3, 9, 1, 4, 2, 1, 5])


def make(name, dropout=0.0, temperature=0.0):
    model = build_model(ModelSettings(name, DIM, LAYERS, HEADS, MAX_LEN, dropout, temperature))
    torch.manual_seed(1)
    for parameter in model.parameters():  # so that biases and the norms' gains matter
        torch.nn.init.normal_(parameter, std=0.5)
    return model.eval().requires_grad_(False), torch.randn(LENGTHS.sum(), model.table_width)


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


def transformer(weights, prefix, embeddings, activation, qkv_activation):
    """One sequence through the papers' formulas, in float64."""
    w = {name.removeprefix(prefix): value.double().numpy() for name, value in weights.items()}

    def norm(x, name):
        return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    n = len(embeddings)
    x = embeddings * np.sqrt(DIM) + w["positions.weight"][MAX_LEN - n :]
    for block in (f"blocks.{index}" for index in range(LAYERS)):
        q, k, v = np.split(qkv_activation(linear(norm(x, f"{block}.attention_norm"), f"{block}.qkv")), 3, axis=1)
        heads = []
        for head in np.split(np.arange(DIM), HEADS):
            attention = np.tril(np.exp(q[:, head] @ k[:, head].T / np.sqrt(len(head))))
            heads.append(attention / attention.sum(1, keepdims=True) @ v[:, head])
        x = x + np.hstack(heads)
        x = x + linear(activation(linear(norm(x, f"{block}.feed_forward_norm"), f"{block}.hidden")), f"{block}.output")
    return norm(x, "norm")


def scores_and_inputs(model, rows):
    scores = model(rows, pack(LENGTHS, MAX_LEN)) @ model.keys(rows).T
    return scores.numpy(), np.split(rows.double().numpy(), np.cumsum(LENGTHS)[:-1]), rows.double().numpy()


@pytest.mark.parametrize("temperature", [0.0, 0.2])
def test_sasrec_equals_the_formula(temperature):
    model, rows = make("sasrec", temperature=temperature)
    scores, sequences, items = scores_and_inputs(model, rows)
    hidden = np.vstack(
        [transformer(model.state_dict(), "encoder.", s, lambda x: x.clip(0), np.array) for s in sequences]
    )
    expected = hidden @ items.T
    if temperature:
        expected /= np.outer(np.linalg.norm(hidden, axis=1), np.linalg.norm(items, axis=1)) * temperature
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_dt4sr_scores_minus_the_squared_wasserstein_distance():
    model, rows = make("dt4sr")
    scores, sequences, items = scores_and_inputs(model, rows)
    mean = np.vstack([transformer(model.state_dict(), "mean.", s[:, :DIM], elu, elu) for s in sequences])
    covariance = np.vstack([transformer(model.state_dict(), "covariance.", s[:, DIM:], elu, elu) for s in sequences])
    ours, theirs = elu(covariance)[:, None] + 1, elu(items[:, DIM:]) + 1
    # The trace form of the distance between Gaussians, for diagonal covariances.
    distance = ((mean[:, None] - items[:, :DIM]) ** 2).sum(2) + (ours + theirs - 2 * np.sqrt(ours * theirs)).sum(2)
    np.testing.assert_allclose(scores, -distance, atol=1e-4)


@pytest.mark.parametrize("name", ["sasrec", "dt4sr"])
def test_packed_equals_one_at_a_time(name):
    model, rows = make(name)
    alone = [model(part, pack(np.array([len(part)]), MAX_LEN)) for part in rows.split(LENGTHS.tolist())]
    torch.testing.assert_close(model(rows, pack(LENGTHS, MAX_LEN)), torch.cat(alone), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["sasrec", "dt4sr"])
@pytest.mark.parametrize("training", [False, True])
def test_no_position_sees_the_future_or_another_sequence(name, training):
    model, rows = make(name, dropout=0.1)
    packing = pack(LENGTHS, MAX_LEN)
    assert len(packing.positions) < len(LENGTHS), "some sequences must share a row"
    jacobian = torch.autograd.functional.jacobian(lambda x: model.train(training)(x, packing)[:, 0], rows)
    allowed = torch.block_diag(*(torch.ones(n, n).tril() for n in LENGTHS)).bool()
    depends = jacobian.abs().sum(2) > 0
    assert not (depends & ~allowed).any()
    assert depends[allowed].float().mean() > 0.9


def test_the_attention_used_with_dropout_equals_the_fused_one():
    model, rows = make("sasrec", dropout=1e-9)  # active, but drops nothing
    packing = pack(LENGTHS, MAX_LEN)
    torch.testing.assert_close(model.train()(rows, packing), model.eval()(rows, packing), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_dropout_drops_its_rate_keeps_the_mean_and_replays(rate):
    dropout, ones = Dropout(rate), torch.ones(100_003)
    dropout.seed(5, ones.device)
    first, second = dropout(ones), dropout(ones)
    assert float((first == 0).float().mean()) == pytest.approx(rate, abs=0.01)
    assert float(first.mean()) == pytest.approx(1, abs=0.015)
    dropout.seed(5, ones.device)
    assert torch.equal(dropout(ones), first)
    assert not torch.equal(first, second)
