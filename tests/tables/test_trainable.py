import numpy as np
import torch

from seqrec_dist.distributed.group import Group
from seqrec_dist.ops.adam import StepDecision
from seqrec_dist.tables.optimizers import RowGradients, RowWise
from seqrec_dist.tables.trainable import Decay, TrainableTable


def trainable(num_items, width, group):
    return TrainableTable(num_items, width, group, RowWise((0.9, 0.8), 1e-8, l2=0), Decay(0, 1, 1), average_steps=0)


def test_rowwise_scales_each_row_by_the_mean_square_of_its_own_gradients_and_skips_an_overflow():
    table, random = trainable(5, 3, Group()), np.random.default_rng(0)
    skip, take = (StepDecision(torch.tensor(4.0), torch.tensor(overflow)) for overflow in (1.0, 0.0))
    expected, squares = np.zeros((5, 3)), [[] for _ in range(5)]
    for step, touched in enumerate(([0, 2], [2], [0, 2, 3], [0])):
        gradients, rows = random.normal(size=(len(touched), 3)), torch.tensor(touched)
        table.apply(RowGradients(rows, torch.full((len(rows), 3), torch.inf)), step, 0.1, skip)
        table.apply(RowGradients(rows, torch.tensor(4 * gradients).float()), step, 0.1, take)
        for row, gradient in zip(touched, gradients, strict=True):
            squares[row].insert(0, (gradient**2).mean())
            mean_square = np.average(squares[row], weights=0.8 ** np.arange(len(squares[row])))
            expected[row] -= 0.1 * gradient / np.sqrt(mean_square)
    (block,) = table.blocks()
    np.testing.assert_allclose(block.weights, expected, atol=1e-6)
    assert sum(tensor.numel() for tensor in block.state.values()) == 5 * (3 + 2)
