import numpy as np
import pytest
import torch

from seqrec_dist.models.model import build_model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops.packing import pack
from tests.support import sequences

DIM, HEADS, LAYERS, MAX_LEN = 6, 2, 2, 9
LENGTHS = np.array([3, 9, 1, 4, 2, 1, 5])
TIMES = np.cumsum(np.random.default_rng(0).choice([0, 5, 1000, 10**7], LENGTHS.sum()))
NAMES = ["sasrec", "dt4sr", "hstu"]


def make(name, dropout=0.0, temperature=0.0, layers=LAYERS, **options):
    model = build_model(ModelSettings(name, DIM, layers, HEADS, MAX_LEN, dropout, temperature, **options))
    torch.manual_seed(1)
    for parameter in model.parameters():  # so that biases and the norms' gains matter
        torch.nn.init.normal_(parameter, std=0.5)
    return model.eval().requires_grad_(False), torch.randn(LENGTHS.sum(), model.table_width)


def queries(model, rows, lengths=LENGTHS, times=TIMES, only_lasts=False):
    layout = pack(sequences(lengths, times), MAX_LEN)
    spread = rows[layout.spread(np.arange(len(rows)))]
    if only_lasts:
        return model(spread, layout.packing, at=layout.slots[np.cumsum(lengths) - 1])
    return model(spread, layout.packing)[layout.slots]


def silu(x):
    return x / (1 + np.exp(-x))


def standardised(x):
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


def elu(x):
    return np.where(x > 0, x, np.expm1(x))


def tower(model, index=0):
    """One tower's weights by name, in float64."""
    towers, weights = len(model.towers), {}
    for name, value in model.encoder.state_dict().items():
        if name == "positions.weight":
            value = value.chunk(towers, dim=1)[index]
        elif towers > 1:
            value = value.unflatten(0, (3 if "qkv" in name else 1, towers, -1))[:, index].flatten(0, 1)
        weights[name] = value.double().numpy()
    return weights


def transformer(w, settings, embeddings, activation, qkv_activation):
    """One sequence through the papers' formulas."""

    def norm(x, name):
        return standardised(x) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    x = embeddings * np.sqrt(DIM) + (w["positions.weight"][MAX_LEN - len(embeddings) :] if settings.positions else 0)
    for block in (f"blocks.{index}" for index in range(settings.layers)):
        q, k, v = np.split(qkv_activation(linear(norm(x, f"{block}.attention_norm"), f"{block}.qkv")), 3, axis=1)
        heads = []
        for head in np.split(np.arange(DIM), HEADS):
            attention = np.tril(np.exp(q[:, head] @ k[:, head].T / np.sqrt(len(head))))
            heads.append(attention / attention.sum(1, keepdims=True) @ v[:, head])
        attended = linear(np.hstack(heads), f"{block}.projection") if settings.projection else np.hstack(heads)
        x = settings.residual * x + attended
        hidden = linear(norm(x, f"{block}.feed_forward_norm"), f"{block}.hidden")
        hidden = silu(np.hsplit(hidden, 2)[0]) * np.hsplit(hidden, 2)[1] if settings.gated else activation(hidden)
        x = settings.residual * x + linear(hidden, f"{block}.output")
    return norm(x, "norm")


def scores_and_inputs(model, rows):
    scores = queries(model, rows) @ model.keys(rows).T
    return scores.numpy(), np.split(rows.double().numpy(), np.cumsum(LENGTHS)[:-1]), rows.double().numpy()


def cosines(hidden, items):
    return hidden @ items.T / np.outer(np.linalg.norm(hidden, axis=1), np.linalg.norm(items, axis=1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.2, "feed_forward": 3},
        {"temperature": 0.2, "item_bias": True, "tied": False},
        {"item_bias": True},
        {"projection": True, "gated": True, "feed_forward": 2},
        {"positions": False, "tied": False, "residual": False},
        {"layers": 0},
    ],
    ids=str,
)
def test_sasrec_equals_the_formula(options):
    model, rows = make("sasrec", **options)
    scores, histories, items = scores_and_inputs(model, rows)
    hidden = [transformer(tower(model), model.settings, s[:, :DIM], lambda x: x.clip(0), np.array) for s in histories]
    hidden, items = np.vstack(hidden), items[:, -DIM:]
    expected = cosines(hidden, items) / 0.2 if "temperature" in options else hidden @ items.T
    if {"temperature", "item_bias"} <= set(options):
        expected = cosines(hidden[:, :-1], items[:, :-1]) / 0.2 + 5 * items[:, -1]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"projection": True, "feed_forward": 2}], ids=str)
def test_dt4sr_scores_minus_the_squared_wasserstein_distance(options):
    model, rows = make("dt4sr", **options)
    scores, histories, items = scores_and_inputs(model, rows)
    mean = np.vstack([transformer(tower(model, 0), model.settings, s[:, :DIM], elu, elu) for s in histories])
    covariance = np.vstack([transformer(tower(model, 1), model.settings, s[:, DIM:], elu, elu) for s in histories])
    ours, theirs = elu(covariance)[:, None] + 1, elu(items[:, DIM:]) + 1
    # The trace form of the distance between Gaussians, for diagonal covariances.
    distance = ((mean[:, None] - items[:, :DIM]) ** 2).sum(2) + (ours + theirs - 2 * np.sqrt(ours * theirs)).sum(2)
    np.testing.assert_allclose(scores, -distance, atol=1e-4)


def hstu(w, embeddings, times):
    n = len(embeddings)
    x = embeddings * np.sqrt(DIM) + w["positions.weight"][MAX_LEN - n :]
    distances = abs(np.subtract.outer(np.arange(n), np.arange(n)))
    buckets = (np.log(abs(np.subtract.outer(times, times)).clip(1)) / 0.301).astype(int)
    for block in (f"blocks.{index}" for index in range(LAYERS)):
        u, qkv = (silu(standardised(x) @ w[f"{block}.{f}.weight"].T + w[f"{block}.{f}.bias"]) for f in ("gate", "qkv"))
        (q, k, v), bias = np.hsplit(qkv, 3), w[f"{block}.by_distance"][distances] + w[f"{block}.by_time"][buckets]
        heads = [np.tril(silu(q[:, h] @ k[:, h].T + bias)) / MAX_LEN @ v[:, h] for h in np.split(np.arange(DIM), HEADS)]
        attended = np.hstack(heads)
        normal = (attended - attended.mean(1, keepdims=True)) / np.sqrt(attended.var(1, keepdims=True) + 1e-6)
        x = x + (normal * u) @ w[f"{block}.output.weight"].T + w[f"{block}.output.bias"]
    return x


def test_hstu_equals_the_formula():
    model, rows = make("hstu", temperature=0.2)
    scores, histories, items = scores_and_inputs(model, rows)
    pairs = zip(histories, np.split(TIMES, np.cumsum(LENGTHS)[:-1]), strict=True)
    hidden = np.vstack([hstu(tower(model), history, times) for history, times in pairs])
    np.testing.assert_allclose(scores, cosines(hidden, items) / 0.2, atol=1e-3)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layers", [0, 1, 2])
def test_packed_equals_one_at_a_time_also_for_the_last_events_alone(name, layers):
    model, rows = make(name, layers=layers)
    pairs = zip(rows.split(LENGTHS.tolist()), np.split(TIMES, np.cumsum(LENGTHS)[:-1]), strict=True)
    alone = torch.cat([queries(model, part, [len(part)], times) for part, times in pairs])
    torch.testing.assert_close(queries(model, rows), alone, atol=1e-4, rtol=1e-5)
    torch.testing.assert_close(
        queries(model, rows, only_lasts=True), alone[np.cumsum(LENGTHS) - 1], atol=1e-4, rtol=1e-5
    )


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("training", [False, True])
def test_no_position_sees_the_future_or_another_sequence(name, training):
    model, rows = make(name, dropout=0.05)
    assert pack(sequences(LENGTHS), MAX_LEN).packing.buckets[0].rows < len(LENGTHS), "some sequences must share a row"
    jacobian = torch.autograd.functional.jacobian(lambda x: queries(model.train(training), x)[:, 0], rows)
    allowed = torch.block_diag(*(torch.ones(n, n).tril() for n in LENGTHS)).bool()
    depends = jacobian.abs().sum(2) > 0
    assert not (depends & ~allowed).any()
    assert depends[allowed].float().mean() > 0.9
