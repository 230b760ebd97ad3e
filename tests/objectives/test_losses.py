from dataclasses import replace

import pytest
import torch

from seqrec_dist.distributed.group import Group
from seqrec_dist.models.model import build_model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.objectives import objective
from seqrec_dist.objectives.micro_batch import MicroBatch
from seqrec_dist.objectives.settings import LossSettings
from seqrec_dist.ops import device
from seqrec_dist.ops.packing import pack
from tests.support import sequences

CATALOG = 9
INPUTS, POSITIVES = torch.tensor([0, 1, 5, 0]), torch.tensor([1, 2, 3, 0])  # the last slot is spare


def gbce_power(count, t=0.75):
    rate = count / (CATALOG - 1)
    return rate * (t * (1 - 1 / rate) + 1 / rate)


FORMULAS = {
    "bce": lambda p, n, count: -p.sigmoid().log() - (-n).sigmoid().log().sum(),
    "gbce": lambda p, n, count: -(p.sigmoid() ** gbce_power(count)).log() - (-n).sigmoid().log().sum(),
    "bpr": lambda p, n, count: -(p - n).sigmoid().log().sum() / count,
    "sampled_softmax": lambda p, n, count: -(p.exp() / (p.exp() + n.exp().sum())).log(),
    "tests.custom:hinge": lambda p, n, count: (1 - p + n).clamp(min=0).sum() / count,
    "softmax": lambda p, n, count: -(p.exp() / (p.exp() + n.exp().sum())).log(),
}
CASES = [(loss, kind) for loss in list(FORMULAS)[:-1] for kind in ("shared", "per_position")]
CASES += [("softmax", "all"), ("sampled_softmax", "hard")]


def micro_batch(kind):
    """The part, and each slot's negatives and their offsets."""
    packing, weights = pack(sequences([2, 1]), 2).packing, torch.tensor([1.0, 0.25, 1, 0])
    if kind in ("shared", "hard"):
        negatives, offsets, hits = (
            torch.tensor([1, 4, 5]),
            torch.tensor([0.5, 0, 1]),
            torch.tensor([[0], [-1], [-1], [0]]),
        )
        draws = torch.arange(4) if kind == "hard" else None
        part = MicroBatch(packing, torch.cat([INPUTS, POSITIVES, negatives]), weights, hits, offsets, draws)
        return part, negatives.expand(4, -1), offsets
    negatives = torch.tensor([[4, 5], [2, 2], [3, 0], [0, 0]]) if kind == "per_position" else torch.zeros(4, 0).long()
    lookups = torch.cat([INPUTS, torch.column_stack([POSITIVES, negatives]).T.flatten()])
    part = MicroBatch(packing, lookups, weights, negatives == POSITIVES.unsqueeze(1))
    return part, negatives if kind == "per_position" else torch.arange(CATALOG).expand(4, -1), 0


@pytest.mark.parametrize(("loss", "kind"), CASES)
@pytest.mark.parametrize("name", ["sasrec", "dt4sr", "hstu"])
def test_losses_and_gradients_equal_their_formulas_and_ignore_a_negative_that_is_the_target(
    loss, kind, name, monkeypatch
):
    monkeypatch.setattr(device, "CPU_SIZES", replace(device.CPU_SIZES, loss_scores=1))
    monkeypatch.setattr(objective, "_FEWEST_TARGETS", 3)
    model = build_model(ModelSettings(name, dim=4, max_len=2, dropout=0, temperature=0.5))
    rows = torch.randn(CATALOG, model.table_width, generator=torch.Generator().manual_seed(0), requires_grad=True)
    part, negatives, offsets = micro_batch(kind)

    scores = (model(rows[INPUTS], part.packing) @ model.keys(rows).T).double()
    each = zip(scores[:3], POSITIVES, negatives, strict=False)
    expected = torch.stack([FORMULAS[loss](own[p], (own[n] + offsets)[n != p], len(n)) for own, p, n in each])
    settings = LossSettings(loss, hard_negatives=10**12)  # so many that each is drawn for certain
    total = objective.Objective(model, settings, CATALOG, Group())(rows, part, rows if kind == "all" else None)
    assert total.item() == pytest.approx(expected.sum().item(), rel=1e-5)
    sources = [rows, *model.parameters()]
    got, wanted = (torch.autograd.grad(3 * value, sources) for value in (total, (expected * part.weights[:3]).sum()))
    torch.testing.assert_close(got, wanted, atol=1e-3, rtol=1e-3)
