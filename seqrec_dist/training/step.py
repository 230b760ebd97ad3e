"""One optimizer step over the dense blocks and the touched rows. All that the two must agree on is here."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from seqrec_dist.core import randomness
from seqrec_dist.distributed.group import Group
from seqrec_dist.models.base import Model, build_model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.tables.optimizers import OPTIMIZERS, StepDecision
from seqrec_dist.tables.sharded import ShardedTable
from seqrec_dist.training.batches import Batch
from seqrec_dist.training.optim.average import DENSE_EVERY, Average
from seqrec_dist.training.optim.engine import Engine
from seqrec_dist.training.optim.precision import DTYPES, LossScale, resolve_precision
from seqrec_dist.training.optim.schedule import learning_rate
from seqrec_dist.training.settings import WorkerSettings

# Weight decay visits this many rows per step for each sequence of the batch, or more if a visit would else
# take more than this share off a row.
_DECAYED_ROWS, _LARGEST_DECAY = 8, 0.1


class Learner:
    """The weights of a run and the optimizers that change them."""

    def __init__(
        self,
        settings: WorkerSettings,
        catalog: int,
        steps_per_epoch: int,
        group: Group,
        dense: dict[str, Tensor] | None = None,
    ) -> None:
        train, self._seed = settings.train, settings.run.seed
        self._group, self._train, self._steps_per_epoch = group, train, steps_per_epoch
        self._whole_catalog = settings.loss.whole_catalog
        self.precision = resolve_precision(settings, catalog, group.device)
        model = build_model(settings.model, randomness.derive_seed(self._seed, "dense"))
        if dense:
            model.load_state_dict(dense)
        self._dropout = model.dropout
        self.engine = Engine(Objective(model, settings.loss, catalog, group, DTYPES[self.precision]), train, group)
        self.table = ShardedTable(catalog, model.table_width, group)
        self._rows = OPTIMIZERS[train.table_optimizer](
            self.table, (train.beta1, train.beta2), train.eps, settings.loss.l2
        )
        self._scale = LossScale(group.device)
        # Zero until a gradient is not finite.
        self._nonfinite = torch.zeros((), device=group.device)
        # What a checkpoint holds besides the engine: tensors with a row per item, and scalars.
        self.table_state = dict(self._rows.state)
        self.scalars = {"table_steps": self._rows.steps, **self._scale.scalars}
        self.average = None
        if train.average_epochs:
            self.average = Average(self.table, self.engine.weights(), train.average_epochs * steps_per_epoch)
            self.table_state["lag"], self.scalars["lag_scale"] = self.average.lag, torch.from_numpy(self.average.scale)

    def step(self, batch: Batch, step: int) -> Tensor:
        """Descends the mean loss over all workers' targets. Returns this worker's summed loss."""
        group, train, scaled = self._group, self._train, self.precision == "fp16"
        scale = self._scale.value if scaled else 1.0
        self._dropout.seed(randomness.derive_seed(self._seed, "dropout", step, group.rank), group.device)

        route = batch.route.to(group.device)
        rows = self.table.fetch(route).requires_grad_()
        shard = self.table.weights.detach().requires_grad_() if self._whole_catalog else None
        # DeepSpeed averages dense gradients over workers while owners sum the rows', so the size goes in and out.
        weight = scale * group.size / batch.targets
        losses = [self.engine.backward(weight, rows, part.to(group.device), shard) for part in batch.parts]
        assert rows.grad is not None
        touched: Tensor | None = route.touched
        gradients = self.table.collect(rows.grad, route)
        if shard is not None and shard.grad is not None:
            touched, gradients = None, shard.grad.index_add_(0, route.touched, gradients)
        if group.size > 1:
            gradients /= group.size

        def decide_step(dense_square: Tensor) -> StepDecision:
            norm = group.sum(dense_square + torch.linalg.vector_norm(gradients).square()).sqrt()
            divisor = (norm / train.clip).clamp(min=scale) if train.clip else torch.ones_like(norm) * scale
            return StepDecision(divisor, overflow=norm.isfinite().logical_not().float())

        # With neither clipping nor a loss scale there is nothing to agree on, which saves a collective.
        lr = learning_rate(train, step, self._steps_per_epoch)
        decision = self.engine.step(lr, decide_step if train.clip or scaled else None)
        self._rows.step(
            touched, gradients, lr * train.table_lr_scale, decision, self.average.follow if self.average else None
        )
        if train.weight_decay:
            self._decay_rows(step, lr * train.table_lr_scale, decision)
        if self.average:
            self.average.end_step(step, None if step % DENSE_EVERY else self.engine.weights())
        if decision and scaled:
            self._scale.update(decision.overflow)
        else:
            self._nonfinite += decision.overflow if decision else gradients.sum() * 0
        return sum(losses[1:], losses[0])

    def _decay_rows(self, step: int, lr: float, decision: StepDecision | None) -> None:
        """Rows take turns, so each decays at the same rate however rarely it is touched, at a fixed cost per step."""
        train = self._train
        turns = -(-self.table.catalog // (_DECAYED_ROWS * train.batch_size))
        turns = max(min(turns, int(_LARGEST_DECAY / (train.lr * train.table_lr_scale * train.weight_decay))), 1)
        rows = slice((step - self.table.rows.start) % turns, None, turns)
        share = max(1 - lr * train.weight_decay, 0) ** turns - 1
        change = self.table.weights[rows] * (share * decision.taken if decision else share)
        self.table.weights[rows].add_(change)
        if self.average:
            self.average.follow(rows, change)

    def hand_over(self, model: Model) -> None:
        """Puts the weights that would be served into `model` and the table. All workers call this together."""
        model.load_state_dict(self.average.dense if self.average else self.engine.weights())
        if self.average:
            self.average.shift_table(towards=True)

    @contextmanager
    def lend_weights(self, model: Model) -> Iterator[None]:
        """Like `hand_over`, but training can go on afterwards."""
        self.hand_over(model)
        yield
        if self.average:
            self.average.shift_table(towards=False)

    def diverged(self) -> bool:
        """Whether this worker met numbers that are not finite, for a reason that a lower loss scale cannot mend."""
        return self._scale.exhausted() or bool(self._nonfinite != 0) or not self.engine.is_finite()
