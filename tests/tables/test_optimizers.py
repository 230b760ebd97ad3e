import numpy as np
import torch

from seqrec_dist.distributed.group import Group
from seqrec_dist.tables.optimizers import RowWise, StepDecision
from seqrec_dist.tables.sharded import ShardedTable


def test_rowwise_scales_each_row_by_the_mean_square_of_its_own_gradients_and_skips_an_overflow():
    table, random = ShardedTable(5, 3, Group()), np.random.default_rng(0)
    table.weights.zero_()
    optimizer, expected, squares = RowWise(table, (0.9, 0.8), 1e-8, l2=0), np.zeros((5, 3)), [[] for _ in range(5)]
    for touched in ([0, 2], [2], [0, 2, 3], [0]):
        gradients, rows = random.normal(size=(len(touched), 3)), torch.tensor(touched)
        optimizer.step(
            rows, torch.full((len(rows), 3), torch.inf), 0.1, StepDecision(torch.tensor(4.0), torch.tensor(1.0))
        )
        optimizer.step(
            rows, torch.tensor(4 * gradients).float(), 0.1, StepDecision(torch.tensor(4.0), torch.tensor(0.0))
        )
        for row, gradient in zip(touched, gradients, strict=True):
            squares[row].insert(0, (gradient**2).mean())
            expected[row] -= (
                0.1 * gradient / np.sqrt(np.average(squares[row], weights=0.8 ** np.arange(len(squares[row]))))
            )
    np.testing.assert_allclose(table.weights, expected, atol=1e-6)
    assert sum(tensor.numel() for tensor in optimizer.state.values()) == 5 * (3 + 2)
