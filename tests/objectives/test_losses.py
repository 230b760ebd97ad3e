import numpy as np
import pytest
import torch

from seqrec_dist.batch import MicroBatch, pack
from seqrec_dist.models.base import build_model
from seqrec_dist.models.settings import ModelSettings
from seqrec_dist.objectives.objective import Objective


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


FORMULAS = {
    "bce": lambda p, n, count: -np.log(sigmoid(p)) - np.log(sigmoid(-n)).sum(),
    "bpr": lambda p, n, count: -np.log(sigmoid(p - n)).sum() / count,
    "sampled_softmax": lambda p, n, count: -np.log(np.exp(p) / (np.exp(p) + np.exp(n).sum())),
}


@pytest.mark.parametrize("loss", FORMULAS)
@pytest.mark.parametrize("name", ["sasrec", "dt4sr"])
@pytest.mark.parametrize("negatives", [[4, 1, 5], [[4, 5], [2, 2], [3, 0]]], ids=["shared", "per_position"])
def test_losses_equal_their_formulas_and_ignore_a_negative_that_is_the_target(loss, name, negatives):
    model = build_model(ModelSettings(name, dim=4, max_len=3, dropout=0, temperature=0))
    rows = torch.randn(6, model.table_width, generator=torch.Generator().manual_seed(0), requires_grad=True)
    inputs, positives = torch.tensor([0, 1, 5]), torch.tensor([1, 2, 3])
    part = MicroBatch(pack(np.array([2, 1]), 3), inputs, positives, torch.tensor(negatives))

    scores = (model(rows[inputs], part.packing) @ model.keys(rows).T).detach().double().numpy()
    each = np.broadcast_to(negatives, (3, np.shape(negatives)[-1]))
    expected = sum(FORMULAS[loss](s[p], s[n[n != p]], len(n)) for s, p, n in zip(scores, [1, 2, 3], each, strict=True))
    total = Objective(model, loss)(rows, part)
    assert total.item() == pytest.approx(expected, rel=1e-5)
    total.backward()
    assert rows.grad.isfinite().all()
