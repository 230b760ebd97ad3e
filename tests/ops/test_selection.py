import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.core.ragged import Ragged
from seqrec_dist.ops import selection
from seqrec_dist.ops.rough import rough_products

KINDS = ["normal", "parallel", "one large entry", "a large column", "uneven lengths", "zeros"]


def always_fused(patch):
    """Sends the smallest work to the kernels, in several tiles."""
    for name in ("_FEWEST_SCORES", "_FEWEST_QUERIES", "_FEWEST_FOR_BYTES"):
        patch.setattr(selection, name, 0)
    patch.setattr(selection, "_TILE_QUERIES", 64)
    patch.setattr(selection, "_TILE_SCORES", 64 * 128)


def vectors(kind, queries, keys, width):
    """Among them are those that come closest to overflowing a sum of bytes, or a pair of them."""
    generator = torch.Generator().manual_seed(width)
    both = torch.randn(queries + keys, width, generator=generator)
    if kind == "parallel":
        both = both[:1].sign() * both[:, :1].sign()
    elif kind == "one large entry":
        both[::2, :2] = 1000 * both[::2, :1].sign()
    elif kind == "a large column":
        both[queries:, -1] *= 100
    elif kind == "uneven lengths":
        both *= (4 * torch.randn(len(both), 1, generator=generator)).exp()
    elif kind == "zeros":
        both[::2], both[:, 0] = 0, 0
    return both[:queries], both[queries:]


shapes = st.tuples(
    st.sampled_from(KINDS), st.integers(1, 140), st.integers(1, 400), st.sampled_from([1, 2, 33, 50, 256])
)


@given(shapes, st.booleans())
def test_rough_products_keep_within_their_margins(shape, coarse):
    queries, keys = vectors(*shape)
    products = rough_products(queries, keys, coarse)
    exact, rounding = queries.double() @ keys.double().T, 1e-5 * queries.abs().double() @ keys.abs().double().T
    units, margins = products.units[:, None].astype(float), products.margins()[:, None]
    rough = products.rough(slice(None))[: len(queries), : len(keys)]
    assert (np.abs(rough * units - exact.numpy()) <= margins * units + rounding.numpy()).all()


def test_rough_cosines_are_off_by_thousandths():
    queries, keys = map(torch.nn.functional.normalize, vectors("normal", 100, 320, 256))
    products = rough_products(queries, keys, coarse=True)
    assert (products.rough(slice(None)) * products.units[:, None] - (queries @ keys.T).numpy()).std() < 0.003


@given(shapes, st.integers(1, 12), st.sampled_from([None, torch.nan, -torch.inf]))
def test_the_kernel_finds_the_best_scores(shape, k, flaw):
    queries, keys = vectors(*shape)
    scores = queries.double() @ keys.double().T
    if flaw is not None:
        queries[:, 0], keys[0, 0] = 1, flaw
        scores = (queries.double() @ keys.double().T).nan_to_num(-torch.inf, neginf=-torch.inf)
    with pytest.MonkeyPatch.context() as patch:
        always_fused(patch)
        nothing_seen = Ragged(np.zeros(0, np.int64), np.zeros(len(queries) + 1, np.int64))
        best = selection.BestItems(queries, min(k, len(keys)), nothing_seen, len(keys))
        best.offer(keys, np.arange(len(keys)))
    items = best.result()[1]
    found = scores.gather(1, items.clamp(min=0)).masked_fill(items < 0, -torch.inf)
    scale = (queries.norm(dim=1, keepdim=True) * keys.nan_to_num(0, 0, 0).norm(dim=1).max()).clamp(min=1e-9)
    torch.testing.assert_close(found / scale, scores.topk(items.shape[1]).values / scale, atol=1e-6, rtol=0)


@given(shapes, st.booleans())
def test_counts_equal_those_in_fp64_and_a_tie_is_not_beaten(shape, fused):
    queries, keys = vectors(*shape)
    keys[1::5], keys[2::50] = keys[0].clone(), torch.nan
    terms = queries.double() * keys[0]
    rounding = (keys.shape[1] + 2) * (queries.abs().double() @ keys.nan_to_num().abs().double().T).amax(1)
    bar = terms.sum(1) - rounding * 2.0**-52
    with pytest.MonkeyPatch.context() as patch:
        if fused:
            always_fused(patch)
        counts = selection.count_beaten(queries, keys, bar, rounding * 2.0**-24)
    assert counts.tolist() == (queries.double() @ keys.double().T < bar[:, None]).sum(1).tolist()
