import pytest
import torch

from seqrec_dist import randomness
from seqrec_dist.collectives import Group
from seqrec_dist.config import load_settings
from seqrec_dist.models.base import build_model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.tables.sharded import ShardedTable
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.step import FIRST_LOSS_SCALE, Learner
from tests.support import LIKE_SGD, TINY, prepared

STEPS = 5


@pytest.fixture(scope="module")
def dataset(small_log):
    return prepared(small_log)


def plain_pytorch(dataset, arguments):
    """The same steps on one whole table, with stock optimizers and clipping, and without DeepSpeed."""
    settings = load_settings([*arguments, "train.accumulation=1"])
    train, objective = (
        settings.train,
        Objective(build_model(settings.model, randomness.key(0, "dense")), settings.loss.name),
    )
    first = ShardedTable(dataset.manifest.items, objective.model.table_width, Group())
    first.initialise(0)
    table, betas = first.weights.requires_grad_(), (train.beta1, train.beta2)
    dense_adam = torch.optim.Adam(objective.parameters(), train.lr, betas, train.eps)
    table_adam = torch.optim.Adam([table], train.lr * train.table_lr_scale, betas, train.eps, settings.loss.l2)
    for batch in Batches(dataset, settings, Group()).between(0, STEPS):
        dense_adam.zero_grad()
        table_adam.zero_grad()
        (objective(table[batch.items], batch.parts[0]) / batch.targets).backward()
        torch.nn.utils.clip_grad_norm_([table, *objective.parameters()], train.clip or torch.inf)
        dense_adam.step()

        def state():
            return [
                table.data,
                *(table_adam.state[table].get(m, torch.zeros_like(table)) for m in ("exp_avg", "exp_avg_sq")),
            ]

        untouched = ~torch.isin(torch.arange(len(table)), batch.items)
        before = [tensor[untouched] for tensor in state()]
        table_adam.step()
        for tensor, rows in zip(state(), before, strict=True):
            tensor[untouched] = rows
    return objective.model.state_dict() | {"table": table.detach()}


def learn(group, dataset, arguments, steps=STEPS, loss_scale=FIRST_LOSS_SCALE):
    settings = load_settings(arguments)
    learner = Learner(settings, dataset.manifest.items, group)
    learner.table.initialise(0)
    learner.scalars["loss_scale"].fill_(loss_scale)
    for step, batch in enumerate(Batches(dataset, settings, group).between(0, steps)):
        learner.step(batch, step, *group.total(batch.targets))
    weights = {name: weight.clone() for name, weight in learner.engine.weights().items()}
    learner.engine.close()
    return weights | {"table": torch.cat(group.gather(learner.table.weights))}, float(learner.scalars["loss_scale"])


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize(
    ("size", "extra"),
    [
        (1, "loss.name=bce model.temperature=0 train.clip=0.3"),
        (2, "loss.name=bpr model.name=dt4sr train.accumulation=3 loss.l2=0.01"),
        (3, "loss.negatives=7 loss.sampling=shared train.clip=0.5 train.accumulation=2"),
        (3, "loss.name=bce train.batch_size=2 train.accumulation=2 train.clip=0.5"),  # empty shares and passes
    ],
)
def test_steps_equal_plain_pytorch(workers, dataset, stage, size, extra):
    arguments = [*TINY, *LIKE_SGD, f"train.zero_stage={stage}", *extra.split()]
    expected = plain_pytorch(dataset, arguments)
    for weights, _ in workers.run(size, learn, dataset, arguments):
        torch.testing.assert_close(weights, expected, atol=5e-6, rtol=0)
    untrained, _ = workers.run(1, learn, dataset, arguments, 0)[0]
    assert (untrained["table"] - expected["table"]).abs().max() > 1e-3


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.1), ("fp16", 0.02)])
def test_mixed_precision_moves_the_weights_as_fp32_does(workers, dataset, stage, precision, tolerance):
    arguments = [*TINY, *LIKE_SGD, f"train.zero_stage={stage}", "model.name=dt4sr", "loss.name=bpr", "train.clip=0.5"]
    (start, _), exact = workers.run(1, learn, dataset, arguments, 0)[0], plain_pytorch(dataset, arguments)
    mixed, _ = workers.run(2, learn, dataset, [*arguments, f"train.precision={precision}"], STEPS, 256.0)[0]
    for name in ("table", "mean.blocks.0.qkv.weight"):
        assert 1e-5 < (mixed[name] - exact[name]).norm() / (exact[name] - start[name]).norm() < tolerance


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_an_fp16_overflow_skips_both_optimizers_and_halves_the_scale(workers, dataset, stage):
    arguments = [*TINY, "train.precision=fp16", f"train.zero_stage={stage}"]
    start, _ = workers.run(1, learn, dataset, arguments, 0)[0]
    for weights, scale in workers.run(2, learn, dataset, arguments, 3, 2.0**40):
        torch.testing.assert_close(weights, start, atol=0, rtol=0)
        assert scale == 2.0**37


def test_fp16_recovers_after_overflows(workers, dataset):
    arguments = [*TINY, "train.precision=fp16", "train.zero_stage=2", "train.batch_size=4"]
    start, _ = workers.run(1, learn, dataset, arguments, 0)[0]
    weights, scale = workers.run(2, learn, dataset, arguments, 15, 2.0**22)[0]
    assert scale < 2.0**22
    assert all(weight.isfinite().all() and not torch.equal(weight, start[name]) for name, weight in weights.items())
