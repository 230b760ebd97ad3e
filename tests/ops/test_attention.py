import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.ops import tiling as tilings
from seqrec_dist.ops.attention import plain_attention, softmax_attention, softmax_tiling
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import pack
from seqrec_dist.ops.tiling import Tiling
from tests.support import sequences


def one_at_a_time(qkv, lengths, heads):
    outputs = []
    for sequence in qkv.split(lengths):
        q, k, v = sequence.view(len(sequence), 3, heads, -1).permute(1, 2, 0, 3)
        weights = (q @ k.mT / q.shape[2] ** 0.5).exp().tril()
        outputs.append((weights / weights.sum(2, keepdim=True) @ v).transpose(0, 1).flatten(1))
    return torch.cat(outputs)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=8), st.sampled_from([1, 3]), st.sampled_from([2**12, 2**18]))
def test_every_path_equals_the_formula_with_its_gradient(lengths, heads, tile_scores):
    layout = pack(sequences(lengths), 300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tilings, "_TILE_SCORES", tile_scores)
        tiling = Tiling.of(layout.packing, heads)
    qkv = torch.randn(len(layout.packing.starts), 18, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected = one_at_a_time(qkv[layout.slots], lengths, heads)
    (slope,) = torch.autograd.grad(expected.sin().sum(), qkv)
    for attended in (softmax_attention(qkv, tiling, Dropout(0)), tiling.attend(qkv, plain_attention)):
        torch.testing.assert_close(attended[layout.slots], expected, atol=1e-5, rtol=0)
        torch.testing.assert_close(
            torch.autograd.grad(attended[layout.slots].sin().sum(), qkv)[0], slope, atol=1e-4, rtol=0
        )
    lasts = np.cumsum(lengths) - 1
    only_lasts = softmax_attention(qkv, Tiling.at(layout.packing, heads, layout.slots[lasts]), Dropout(0))
    torch.testing.assert_close(only_lasts, expected[lasts], atol=1e-5, rtol=0)


@given(
    st.lists(st.integers(1, 300), min_size=1, max_size=8), st.sampled_from([1, 2]), st.integers(1, 40), st.booleans()
)
def test_the_fused_kernel_equals_the_formula_with_its_gradient(lengths, heads, width, in_a_line):
    layout, generator = (
        pack(sequences(lengths), 300, "line" if in_a_line else "fitted"),
        torch.Generator().manual_seed(0),
    )
    qkv = torch.randn(len(layout.packing.starts), 3 * heads * width, generator=generator, requires_grad=True)
    tiling = softmax_tiling(layout.packing, heads)
    assert not tiling.tiles
    attended, expected = softmax_attention(qkv, tiling, Dropout(0)), one_at_a_time(qkv[layout.slots], lengths, heads)
    assert attended.isfinite().all(), "also in spare slots"
    torch.testing.assert_close(attended[layout.slots], expected, atol=1e-5, rtol=0)
    slopes = [torch.autograd.grad(output.sin().sum(), qkv) for output in (attended[layout.slots], expected)]
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-4)


def test_the_fused_kernel_drops_weights_at_the_rate_and_its_gradient_follows():
    """With the identity as values, the output shows the weights that dropout left."""
    length, dropout = 40, Dropout(0.4)
    tiling = softmax_tiling(pack(sequences([length]), length, "line").packing, 1)
    qk = torch.randn(length, 2 * length, generator=torch.Generator().manual_seed(0))
    qkv = torch.cat([qk, torch.eye(length)], 1).requires_grad_()
    attended = softmax_attention(qkv, tiling, dropout)
    kept = attended.detach() > 0
    assert int(kept.sum()) / (length * (length + 1) / 2) == pytest.approx(0.6, abs=0.05)

    q, k, v = qkv.chunk(3, 1)
    weights = (q @ k.T / length**0.5).exp().tril()
    expected = (weights / weights.sum(1, keepdim=True) * kept / 0.6) @ v
    torch.testing.assert_close(attended, expected)
    torch.testing.assert_close(*(torch.autograd.grad(output.sin().sum(), qkv) for output in (attended, expected)))


def test_long_rows_skip_over_a_third_of_their_scores():
    tiles = Tiling.of(pack(sequences([200] * 8), 200).packing, 1).tiles
    assert sum(tile.mask.numel() for tile in tiles) < 0.65 * 8 * 200 * 200
