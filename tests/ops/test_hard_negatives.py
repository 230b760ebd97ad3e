import pytest
import torch
import torch.nn.functional as F

from seqrec_dist.ops.hard_negatives import OFFSETS, Candidates, draw_hard_negatives

DRAWS, WANTED = 4000, 16


def draws_for_one_target(coarse, sharpness=12):
    """One target many times over, with key 0 as its positive, which is also the negative 0. Negative 7 is hidden."""
    generator = torch.Generator().manual_seed(0)
    keys = F.normalize(torch.randn(701, 33, generator=generator))
    query, bias = sharpness * F.normalize(keys[:40].sum(0), dim=0), torch.rand(len(keys), generator=generator)
    bias[7] = -3e4
    zeros, offsets = torch.zeros(DRAWS, dtype=torch.int64), torch.randint(OFFSETS, [DRAWS], generator=generator)
    among = Candidates(zeros, torch.arange(len(keys)), bias, zeros, offsets)
    return query, keys, bias, draw_hard_negatives(query.expand(DRAWS, -1), keys, among, WANTED, coarse)


@pytest.mark.parametrize("coarse", [False, True])
def test_a_few_draws_estimate_the_softmax_over_all_and_its_gradients(coarse):
    query, keys, bias, drawn = draws_for_one_target(coarse)
    negatives = drawn.rows[:, 1:]
    assert WANTED / 2 < (negatives >= 0).sum() / DRAWS <= WANTED
    assert not {0, 7} & set(negatives.unique().tolist())

    query, keys, bias[0] = query.requires_grad_(), keys.requires_grad_(), 0
    denominator = (keys @ query + bias).exp().sum()
    estimates = drawn.scores.exp().sum(1) / denominator.item()
    assert estimates.mean() == pytest.approx(1, abs=0.01)
    assert estimates.std() < WANTED**-0.5
    by_query, by_keys = drawn.gradients(drawn.scores.exp() / DRAWS, query.expand(DRAWS, -1), keys)
    for got, wanted in zip((by_query.sum(0), by_keys), torch.autograd.grad(denominator, [query, keys]), strict=True):
        assert (got - wanted).norm() < 0.04 * wanted.norm()


def test_scores_far_apart_stay_finite():
    drawn = draws_for_one_target(True, sharpness=3000)[-1]
    assert drawn.scores[drawn.rows >= 0].isfinite().all()


def test_the_draw_does_not_depend_on_the_threads(request):
    alone = draws_for_one_target(True)[-1]
    request.addfinalizer(lambda: torch.set_num_threads(1))
    torch.set_num_threads(2)
    together = draws_for_one_target(True)[-1]
    assert torch.equal(alone.rows, together.rows)
    assert torch.equal(alone.scores, together.scores)
