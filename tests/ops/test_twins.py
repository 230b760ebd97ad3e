"""Each fast form against the plain twin that defines it. The larger ones have files of their own."""

import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import seqrec_dist
from seqrec_dist.distributed.group import CPU
from seqrec_dist.models.sasrec import SASRecBlock
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.ops import layers, linear, picks, pointwise
from seqrec_dist.ops.adam import StepDecision, adam_on_rows, fused_adam, lerp_all_
from seqrec_dist.ops.attention import softmax_tiling
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import pack
from seqrec_dist.ops.rows import Follower, appended, changing_rows, put_rows, sum_rows, take_rows, zero_table
from seqrec_dist.ops.towers import TowerLinear, TowerNorm
from tests.support import sequences


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_gradients(function, *inputs):
    output = function(*inputs)
    return output, *torch.autograd.grad(output, inputs, torch.cos(output.detach()))


class Operators(TorchDispatchMode):
    """Keeps the names of the operators that ran."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(str(operator))
        return operator(*args, **(kwargs or {}))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN to run")
@pytest.mark.parametrize("shape", [(700, 50, 150), (700, 150, 50)])
def test_onednns_linear_and_its_gradients_equal_pytorchs(shape, monkeypatch):
    monkeypatch.setattr(linear, "USE_ONEDNN", True)  # it runs on any CPU, and is chosen only where it is faster
    rows, inputs, outputs = shape
    strided = torch.randn(rows, inputs + 1)[:, 1:], torch.randn(outputs, inputs + 1)[:, 1:], torch.randn(outputs)
    tensors = [(tensor / 4).requires_grad_() for tensor in strided]
    with Operators() as ran:
        got, product = with_gradients(linear.linear, *tensors), linear.inner(*strided[:2])
    assert ran.names.count("mkldnn._linear_pointwise.default") == 4
    torch.testing.assert_close(got, with_gradients(F.linear, *tensors), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(product, strided[0] @ strided[1].T, atol=1e-4, rtol=1e-4)


def test_towers_equal_a_linear_map_and_a_norm_for_each():
    x, layer, norm = torch.randn(7, 2, 3), TowerLinear(3, 4, towers=2, maps=3), TowerNorm(3, towers=2)
    for parameter in (layer.bias, norm.weight, norm.bias):
        torch.nn.init.normal_(parameter)
    weight, bias = layer.weight.view(3, 2, 4, 3), layer.bias.view(3, 2, 4)
    mapped = [F.linear(x[:, tower], weight[map_, tower], bias[map_, tower]) for map_ in range(3) for tower in range(2)]
    torch.testing.assert_close(layer(x.flatten(1)), torch.cat(mapped, 1))
    each = zip(x.unbind(1), norm.weight.chunk(2), norm.bias.chunk(2), strict=True)
    torch.testing.assert_close(norm(x.flatten(1)), torch.cat([F.layer_norm(t, [3], w, b, 1e-8) for t, w, b in each], 1))


def test_elu_and_its_gradient_equal_pytorchs():
    x = torch.linspace(-120, 120, 4801, requires_grad=True)
    with Operators() as ran:
        got = with_gradients(pointwise.elu, x)
    assert "aten.elu.default" not in ran.names
    torch.testing.assert_close(got, with_gradients(F.elu, x), atol=1e-6, rtol=0)


def test_exp_equals_pytorchs():
    x = 5 * torch.randn(9, 40)
    torch.testing.assert_close(pointwise.exp_(x.clone()), x.exp(), atol=0, rtol=1e-5)


@given(st.integers(2, 70), st.sampled_from([None, (0.5, 0.0), (0.0, 1.0)]))
def test_normalize_and_its_gradient_equal_pytorchs(width, last):
    def plain(x):
        return torch.cat([3 * F.normalize(x[:, :-1]), x[:, -1:] * last[0] + last[1]], 1) if last else 3 * F.normalize(x)

    x = (torch.rand(9, width) + 0.1).mul_(torch.randn(9, width).sign()).requires_grad_()
    expected = with_gradients(plain, x)
    torch.testing.assert_close(
        with_gradients(lambda v: pointwise.normalize(v, 3, last), x), expected, atol=2e-5, rtol=0
    )
    torch.testing.assert_close(pointwise.normalize(x.detach(), 3, last), expected[0])
    for learns in (False, True):
        assert pointwise.normalize(torch.zeros(1, width, requires_grad=learns)).tolist() == [[0] * width]


@given(st.integers(1, 70), st.integers(0, 60))
def test_taking_and_summing_rows_equal_indexing(width, entries):
    table = torch.randn(7, width, requires_grad=True)
    (into, taken), factors = torch.randint(7, (2, entries)), torch.randn(entries)
    got, expected = (with_gradients(take, table) for take in (lambda t: take_rows(t, taken), lambda t: t[taken]))
    torch.testing.assert_close(got, expected)
    sums = torch.zeros(9, width).index_add(0, into, table.detach()[taken] * factors[:, None])
    torch.testing.assert_close(sum_rows(9, into.numpy(), taken.numpy(), factors.numpy(), table), sums)


@given(st.integers(1, 70), st.booleans(), st.booleans(), st.sampled_from([None, 0.0, 1.0]))
def test_adam_on_rows_equals_adam_on_their_copies(width, all_rows, followed, overflow):
    ours, index = torch.rand(4, 9, width), None if all_rows else torch.tensor([7, 0, 3, 8, 1, 2])
    plain, gradients = ours.clone(), torch.randn(9 if all_rows else 6, width)
    decision = None if overflow is None else StepDecision(torch.tensor(8.0), torch.tensor(overflow))
    rule = (torch.tensor(3.0), 0.1, (0.8, 0.9), 0.5, decision)
    adam_on_rows(list(ours[:3]), index, gradients.clone(), *rule, 0.3, Follower(ours[3], 2) if followed else None)
    with changing_rows(list(plain[:3]), index, Follower(plain[3], 2) if followed else None) as (weights, mean, square):
        fused_adam([weights], [gradients], [mean], [square], *rule, l2=0.3)
    torch.testing.assert_close(ours, plain)


def test_a_table_starts_at_zero_and_takes_rows_as_indexing_does():
    table, expected = zero_table(9, 5, CPU), torch.zeros(9, 5)
    index, rows = torch.tensor([7, 0, 3]), torch.randn(3, 5)
    put_rows(table, index, rows)
    expected[index] = rows
    assert torch.equal(table, expected)


@pytest.mark.parametrize(("kind", "penalty"), [(torch.optim.Adam, "l2"), (torch.optim.AdamW, "decay")])
def test_fused_adam_equals_pytorchs_optimizers_and_follows_a_decision(kind, penalty):
    ours, exp_avg, exp_avg_sq = torch.randn(6, 3), torch.zeros(6, 3), torch.zeros(6, 3)
    theirs = ours.clone().requires_grad_()
    optimizer = kind([theirs], 0.1, (0.8, 0.9), eps=0.5, weight_decay=0.3, foreach=False)
    for step in range(1, 4):
        theirs.grad = torch.randn(6, 3)
        for overflow in (1.0, 0.0):
            decision = StepDecision(torch.tensor(8.0), torch.tensor(overflow))
            tensors = [ours], [8 * theirs.grad], [exp_avg], [exp_avg_sq]
            fused_adam(*tensors, torch.tensor(float(step)), 0.1, (0.8, 0.9), 0.5, decision, **{penalty: 0.3})
        optimizer.step()
    torch.testing.assert_close(ours, theirs.detach())


def test_lerping_many_tensors_equals_lerping_each():
    tensors, ends = [torch.randn(3), torch.randn(2, 2)], [torch.randn(3), torch.randn(2, 2)]
    expected = [tensor.lerp(end, 0.3) for tensor, end in zip(tensors, ends, strict=True)]
    lerp_all_(tensors, ends, 0.3)
    torch.testing.assert_close(tensors, expected)


@pytest.mark.parametrize("rate", [0.2, 0.5])
def test_dropout_draws_as_pytorchs_does_and_replays(rate):
    dropout, ones = Dropout(rate), torch.ones(100_003)
    dropout.seed(5, CPU)
    first, second, plain = dropout(ones), dropout(ones), F.dropout(ones, rate)
    torch.testing.assert_close(first.unique(), plain.unique())
    assert float((first == 0).float().mean()) == pytest.approx(float((plain == 0).float().mean()), abs=0.01)
    assert float(first.mean()) == pytest.approx(1, abs=0.015)
    dropout.seed(5, CPU)
    assert torch.equal(dropout(torch.ones(300_000))[:100_003], first), "whatever sizes came before"
    assert not torch.equal(first, second)


def test_only_ops_knows_the_kind_of_device_or_calls_torchs_private_names():
    pattern = r"\.is_(cuda|cpu)\b|device\.type *([!=]=|\]|in\b)|torch\.(cuda|cpu|backends|ops)\b|torch[.\w]*\._[a-zA-Z]"
    package = Path(seqrec_dist.__file__).parent
    found = {
        file.relative_to(package).parts[0] for file in package.rglob("*.py") if re.search(pattern, file.read_text())
    }
    assert found == {"ops"}


@given(st.integers(1, 900), st.integers(1, 70), st.integers(1, 70), st.sampled_from(["", "relu", "add"]), st.booleans())
def test_a_dense_layer_and_its_gradients_equal_pytorchs(rows, inputs, outputs, after, drops):
    dropout = Dropout(0.3 * drops)
    shapes = [(rows, inputs), (outputs, inputs), (outputs,)] + [(rows, outputs)] * (after == "add")
    tensors = [torch.randint(-8, 8, shape).div(8).requires_grad_() for shape in shapes]  # so that ReLUs agree on 0

    def plain(x, weight, bias, add=0):
        return add + dropout((F.relu if after == "relu" else torch.clone)(F.linear(x, weight, bias)))

    def fused(x, weight, bias, add=None):
        return layers.dense(x, weight, bias, after == "relu", dropout, add)

    found = []
    for function in (plain, fused):
        dropout.seed(1, CPU)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(layers, "_MOST_WEIGHTS", 2**20)  # it runs on any CPU, and is chosen only where it is faster
            found.append(with_gradients(function, *tensors))
    assert found[1][0].grad_fn.name() == "_NodeBackward"
    torch.testing.assert_close(*found, atol=3e-4, rtol=1e-4)


def block_with_gradients(block, lengths, heads):
    packing = pack(sequences(lengths), 300, "line").packing
    x = torch.randn(len(packing.starts), len(block.output.bias), generator=torch.Generator().manual_seed(0)) + 3
    block.dropout.seed(1, CPU)
    tiling = softmax_tiling(packing, heads)
    return with_gradients(lambda x, *_: block(x, tiling), x.requires_grad_(), *block.parameters())


@given(st.lists(st.integers(1, 200), min_size=1, max_size=5), st.integers(1, 2), st.integers(8, 35), st.booleans())
def test_the_fused_block_and_its_gradients_equal_the_plain_one(lengths, heads, width, drops):
    block = SASRecBlock(ModelSettings(dim=heads * width, heads=heads, feed_forward=1 + drops), Dropout(0.3 * drops))
    with torch.no_grad():
        for parameter in block.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        # Half of the units are surely on and half surely off, since a ReLU at 0 could round either way.
        block.hidden.bias.copy_(20 * torch.randn_like(block.hidden.bias).sign())
        block.output.weight /= 20
    found = []
    for most_weights in (0, 2**20):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(layers, "_MOST_WEIGHTS", most_weights)
            found.append(block_with_gradients(block, lengths, heads))
    assert len(found[1][0].grad_fn.next_functions) == 11, "one node has the input and all weights"
    torch.testing.assert_close(*found, atol=5e-3, rtol=1e-3)


def test_a_block_calls_its_layers_if_one_has_a_hook():
    block, calls = SASRecBlock(ModelSettings(dim=8, heads=1), Dropout(0)), []
    block.hidden.register_forward_pre_hook(lambda *_: calls.append(1))
    block_with_gradients(block, [5], 1)
    assert calls == [1]


@pytest.mark.slow
def test_the_fused_block_gives_the_same_bits_on_two_threads():
    block, found = SASRecBlock(ModelSettings(dim=50, heads=1), Dropout(0.2)), []
    for threads in (2, 1):
        torch.set_num_threads(threads)
        found.append(block_with_gradients(block, [200, 30, 150] * 4, 1))
    torch.testing.assert_close(*found, atol=0, rtol=0)


@given(st.integers(1, 70), st.integers(1, 5), st.booleans())
def test_picked_scores_and_their_gradients_equal_indexing(width, picked, fused):
    queries, keys, rows = torch.randn(9, width), torch.randn(6, width), torch.randint(6, (9, picked))
    scores, *gradients = with_gradients(
        lambda q, k: (q @ k.T).gather(1, rows), queries.clone().requires_grad_(), keys.clone().requires_grad_()
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(picks, "eager_on_cpu", lambda _: fused)
        found = picks.Picks.scored(queries, keys, rows)
        got = found.scores, *found.gradients(scores.detach().cos(), queries, keys)
    torch.testing.assert_close(got, (scores, *gradients), atol=1e-4, rtol=1e-4)


def test_rows_are_appended_as_by_cat_and_in_place_while_there_is_room():
    table = expected = zero_table(64, 3, CPU).add_(1)
    for count, in_place in ((5, True), (3, True), (1, False), (2, True)):
        rows = torch.full((count, 3), float(count))
        longer, expected = appended(table, rows), torch.cat([expected, rows])
        assert (longer.equal(expected), longer.data_ptr() == table.data_ptr()) == (True, in_place)
        table = longer
