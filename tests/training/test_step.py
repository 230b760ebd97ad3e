import pytest
import torch

from seqrec_dist.core import randomness
from seqrec_dist.distributed.group import Group
from seqrec_dist.models.model import build_model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.tables.average import kept_share
from seqrec_dist.tables.sharded import ShardedTable, initialise
from seqrec_dist.training.batches import Batches
from seqrec_dist.training.optim.average import DENSE_EVERY
from seqrec_dist.training.optim.precision import FIRST_LOSS_SCALE
from seqrec_dist.training.optim.schedule import learning_rate
from seqrec_dist.training.settings import TrainSettings
from seqrec_dist.training.step import Learner
from tests.shops import shop_log
from tests.support import LIKE_SGD, TINY, assert_same_run, prepared, resolved

STEPS = 5


@pytest.fixture(scope="module")
def dataset(small_log):
    return prepared(small_log)


def plain_pytorch(dataset, arguments):
    """The same steps on one whole table, with stock optimizers and clipping, and without DeepSpeed."""
    settings = resolved(dataset.manifest, *arguments, "train.accumulation=1")
    train, model, batches = (
        settings.train,
        build_model(settings.model, randomness.derive_seed(0, "dense")),
        Batches(dataset, settings, Group()),
    )
    objective = Objective(model, settings.loss, dataset.manifest.items, Group())
    first = ShardedTable(dataset.manifest.items, model.table_width, Group())
    initialise(first, 0)
    table, betas, everything = (
        first.fetch_own(slice(None)).clone().requires_grad_(),
        (train.beta1, train.beta2),
        settings.loss.whole_catalog,
    )
    dense_adam = torch.optim.AdamW(model.parameters(), train.lr, betas, train.eps, train.weight_decay)
    table_adam = torch.optim.Adam([table], train.lr, betas, train.eps, settings.loss.l2)
    weights = model.state_dict() | {"table": table.data}
    average = {name: weight.clone() for name, weight in weights.items()}
    for step, batch in enumerate(batches.between(0, STEPS)):
        lr, items = learning_rate(train, step, batches.steps_per_epoch), batch.route.touched
        dense_adam.param_groups[0]["lr"], table_adam.param_groups[0]["lr"] = lr, lr * train.table_lr_scale
        dense_adam.zero_grad()
        table_adam.zero_grad()
        (objective(table[items], batch.micro_batches[0], table if everything else None) / batch.targets).backward()
        torch.nn.utils.clip_grad_norm_([table, *model.parameters()], train.clip or torch.inf)
        dense_adam.step()

        def state():
            return [
                table.data,
                *(table_adam.state[table].get(m, torch.zeros_like(table)) for m in ("exp_avg", "exp_avg_sq")),
            ]

        untouched = ~torch.isin(torch.arange(len(table)), items) & (not everything)
        before = [tensor[untouched] for tensor in state()]
        table_adam.step()
        for tensor, rows in zip(state(), before, strict=True):
            tensor[untouched] = rows
        table.data *= (
            1 - lr * train.table_lr_scale * train.weight_decay
        )  # all rows: the batch is large for this catalog
        kept = kept_share(step, train.average_epochs * batches.steps_per_epoch)
        for name, weight in weights.items():
            if name == "table" or step % DENSE_EVERY == 0:
                average[name].lerp_(weight, 1 - (kept if name == "table" else kept**DENSE_EVERY))
    return average if train.average_epochs else weights


def learn(group, dataset, arguments, steps=STEPS, loss_scale=FIRST_LOSS_SCALE):
    settings = resolved(dataset.manifest, *arguments)
    batches, model = Batches(dataset, settings, group), build_model(settings.model)
    learner = Learner(settings, dataset.manifest.items, batches.steps_per_epoch, group)
    initialise(learner.table, 0)
    learner.scalars["loss_scale"].fill_(loss_scale)
    for step, batch in enumerate(batches.between(0, steps)):
        learner.step(batch, step)
    learner.hand_over(model)
    learner.engine.close()
    table = torch.cat(group.gather(learner.table.fetch_own(slice(None))))
    return model.state_dict() | {"table": table}, float(learner.scalars["loss_scale"])


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize(
    ("size", "extra"),
    [
        (1, "loss.name=bce model.temperature=0 train.clip=0.3"),
        (2, "loss.name=bpr model.name=dt4sr train.accumulation=3 loss.l2=0.01"),
        (3, "loss.negatives=7 loss.sampling=shared train.clip=0.5 train.accumulation=2"),
        (3, "loss.name=bce train.batch_size=2 train.accumulation=2 train.clip=0.5"),  # empty shares and passes
        (3, "loss.name=softmax train.accumulation=2 train.clip=0.5 train.batch_size=4"),
        (2, "model.name=hstu loss.name=gbce loss.sampling=mixed loss.negatives=8 train.warmup_steps=3"),
        (2, "train.weight_decay=0.2 train.average_epochs=1 train.decay_epochs=1 model.tied=false"),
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
    for name in ("table", "encoder.blocks.0.qkv.weight"):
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


def decay_alone(group, dataset):
    arguments = [*TINY, "train.batch_size=1", "train.eps=1e30", "train.lr=0.01", "train.table_lr_scale=2"]
    arguments += ["train.average_epochs=0"]
    return (
        learn(group, dataset, [*arguments, "train.weight_decay=0.5"], 12)[0]["table"]
        / learn(group, dataset, arguments, 0)[0]["table"]
    )


def test_every_row_decays_at_the_same_rate_whether_touched_or_not(workers, dataset):
    # A batch of one visits the 41 rows once in six steps.
    torch.testing.assert_close(workers.run(2, decay_alone, dataset)[0], torch.full((41, 8), (1 - 0.02 * 0.5) ** 12))


def test_the_rate_warms_up_and_falls_to_its_floor():
    train = TrainSettings(lr=2, warmup_steps=4, decay_epochs=100)
    rates = [learning_rate(train, step, 1000) for step in (0, 1, 3, 50_000, 100_000, 10**6)]
    assert rates == pytest.approx([0.5, 1, 2, 1.02, 0.04, 0.04])


@pytest.mark.parametrize(
    "loss",
    [
        "loss.name=bce",
        "loss.name=softmax",
        "loss.negatives=50 loss.hard_negatives=0",
        "loss.negatives=5 loss.sampling=shared model.temperature=1 loss.hard_negatives=500",
    ],
)
def test_leaving_out_the_slots_without_a_target_changes_nothing(workers, tmp_path, monkeypatch, loss):
    shop_log(users=60).to_csv(tmp_path / "log.csv", index=False)
    arguments = [f"data.path={tmp_path / 'log.csv'}", *TINY, *LIKE_SGD, *loss.split(), "data.targets=purchase"]
    for name, share in (("some", 1), ("all", 0)):
        monkeypatch.setattr("seqrec_dist.training.batches._FEW_TARGETS", share)
        workers.train(1, tmp_path / name, *arguments, "data.split=none", "train.accumulation=2", "train.lr=0.01")
    assert_same_run(tmp_path / "some", tmp_path / "all", 1e-4)
