"""One optimizer step over the dense blocks and the touched rows. All that the two must agree on is here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from seqrec_dist.core import randomness
from seqrec_dist.core.event_columns import Codings
from seqrec_dist.distributed.group import Group
from seqrec_dist.models.model import Model, build_model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.ops.adam import StepDecision
from seqrec_dist.tables.optimizers import OPTIMIZERS, RowGradients
from seqrec_dist.tables.trainable import Decay, TrainableTable
from seqrec_dist.training.batches import Batch
from seqrec_dist.training.optim.average import DENSE_EVERY, DenseAverage
from seqrec_dist.training.optim.engine import Engine
from seqrec_dist.training.optim.precision import DTYPES, LossScale, resolve_precision
from seqrec_dist.training.optim.schedule import learning_rate
from seqrec_dist.training.settings import WorkerSettings
from seqrec_dist.training.warm_start import inherit_dense

# Weight decay visits this many rows per step for each sequence of the batch.
_DECAYED_ROWS = 8


class Learner:
    """The weights of a run and the optimizers that change them.

    `dense` are first weights in place of random ones, and `codings` those of the events' columns that the model reads.
    `content` is that of the shard's items, as `ItemTower` takes it.
    """

    def __init__(
        self,
        settings: WorkerSettings,
        num_items: int,
        steps_per_epoch: int,
        group: Group,
        dense: dict[str, Tensor] | None = None,
        codings: Codings | None = None,
        content: Tensor | None = None,
    ) -> None:
        train = settings.train
        self._settings = settings
        self._steps_per_epoch = steps_per_epoch
        self._group = group
        self.precision = resolve_precision(settings, num_items, group.device)

        model = build_model(
            settings.model, randomness.derive_seed(settings.run.seed, "dense"), codings, content is not None
        )
        self.content = None if content is None else content.to(group.device)
        if dense:
            inherit_dense(model, dense)
        self._dropout = model.dropout
        self.engine = Engine(Objective(model, settings.loss, num_items, group, DTYPES[self.precision]), train, group)

        horizon = train.average_epochs * steps_per_epoch
        self.average = DenseAverage(self.engine.weights(), horizon) if horizon else None
        optimizer = OPTIMIZERS[train.table_optimizer]((train.beta1, train.beta2), train.eps, settings.loss.l2)
        decay = Decay(train.weight_decay, _DECAYED_ROWS * train.batch_size, train.lr * train.table_lr_scale)
        self.table = TrainableTable(num_items, model.table_width, group, optimizer, decay, horizon)

        self._scale = LossScale(group.device)
        # Zero until a gradient is not finite.
        self._nonfinite = torch.zeros((), device=group.device)
        # What a checkpoint holds besides the engine, the table's blocks and the average.
        self.scalars = self.table.scalars | self._scale.scalars

    def step(self, batch: Batch, step: int) -> Tensor:
        """Descends the mean loss over all workers' targets. Returns this worker's summed loss."""
        group, train = self._group, self._settings.train
        scaled = self.precision == "fp16"
        scale = self._scale.value if scaled else 1.0
        self._dropout.seed(randomness.derive_seed(self._settings.run.seed, "dropout", step, group.rank), group.device)

        route = batch.route.to(group.device)
        rows = self.table.fetch(route).requires_grad_()
        shard = self.table.fetch_own(slice(None)).requires_grad_() if self._settings.loss.whole_catalog else None
        # DeepSpeed averages the dense gradients over workers, while owners sum the rows'. So multiply by the world
        # size here and divide the rows' gradients by it below.
        weight = scale * group.size / max(batch.targets, 1)
        micro_batches = [micro.to(group.device) for micro in batch.micro_batches]
        if batch.without_ids is not None:
            content = self.table.fetch(route, self.content)
            content[:, -1].masked_fill_(batch.without_ids.to(group.device, non_blocking=True), 1)
            micro_batches = [replace(micro, content=content, shard_content=self.content) for micro in micro_batches]
        losses = [self.engine.backward(weight, rows, micro, shard) for micro in micro_batches]
        assert rows.grad is not None
        # The rows' gradients travel while the dense ones are averaged and applied.
        collected = self.table.collect(rows.grad, route, None if shard is None else shard.grad)

        @cache
        def gradients() -> RowGradients:
            sums = collected()
            if group.size > 1:
                sums.values.div_(group.size)
            return sums

        def decide_step(dense_square: Tensor) -> StepDecision:
            norm = group.sum(dense_square + torch.linalg.vector_norm(gradients().values).square()).sqrt()
            divisor = (norm / train.clip).clamp(min=scale) if train.clip else torch.ones_like(norm) * scale
            return StepDecision(divisor, overflow=norm.isfinite().logical_not().float())

        lr = learning_rate(train, step, self._steps_per_epoch)
        # With neither clipping nor a loss scale there is nothing to agree on, which saves a collective.
        decision = self.engine.step(lr, decide_step if train.clip or scaled else None)
        self.table.apply(gradients(), step, lr * train.table_lr_scale, decision)
        if self.average and step % DENSE_EVERY == 0:
            self.average.add(self.engine.weights(), step)
        if decision and scaled:
            self._scale.update(decision.overflow)
        else:
            # The sum times 0 stays NaN if any gradient is NaN or infinite, and reading it can wait.
            self._nonfinite += decision.overflow if decision else gradients().values.sum() * 0
        return sum(losses[1:], losses[0])

    def hand_over(self, model: Model) -> None:
        """Puts the weights that would be served into `model` and the table. All workers call this together."""
        weights = self.average.weights if self.average else self.engine.weights()
        # Not strict, since a weight that a user's encoder uses twice has two names there and one here.
        model.load_state_dict(weights | self.engine.untrained_state(), strict=False)
        self.table.show_average(True)

    @contextmanager
    def lend_weights(self, model: Model) -> Iterator[None]:
        """Like `hand_over`, but training can go on afterwards."""
        self.hand_over(model)
        yield
        self.table.show_average(False)

    def diverged(self) -> bool:
        """Whether this worker met numbers that are not finite, for a reason that a lower loss scale cannot mend."""
        return self._scale.exhausted() or bool(self._nonfinite != 0) or not self.engine.is_finite()
