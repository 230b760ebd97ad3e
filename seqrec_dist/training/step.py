"""One optimizer step over the dense blocks and the touched rows. All that the two must agree on is here."""

import torch
from torch import Tensor

from seqrec_dist import randomness
from seqrec_dist.batch import Batch
from seqrec_dist.collectives import Group
from seqrec_dist.models.base import build_model
from seqrec_dist.objectives.objective import Objective
from seqrec_dist.tables.adam import RowAdam, Verdict
from seqrec_dist.tables.sharded import ShardedTable
from seqrec_dist.training.engine import Engine
from seqrec_dist.training.settings import WorkerSettings

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
FIRST_LOSS_SCALE = 2.0**14
_STEPS_TO_DOUBLE_SCALE = 1000


def resolve_precision(precision: str, device: torch.device) -> str:
    if precision != "auto":
        return precision
    return "bf16" if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"


class Learner:
    """The weights of a run and the optimizers that change them."""

    def __init__(
        self, settings: WorkerSettings, catalog: int, group: Group, dense: dict[str, Tensor] | None = None
    ) -> None:
        train, self._seed = settings.train, settings.run.seed
        self._group, self._clip = group, train.clip
        self.precision = resolve_precision(train.precision, group.device)
        model = build_model(settings.model, randomness.key(self._seed, "dense"))
        if dense:
            model.load_state_dict(dense)
        self._dropout = model.dropout
        self.engine = Engine(Objective(model, settings.loss.name, _DTYPES[self.precision]), train, group)
        self.table = ShardedTable(catalog, model.table_width, group)
        self.row_adam = RowAdam(
            self.table, train.lr * train.table_lr_scale, (train.beta1, train.beta2), train.eps, settings.loss.l2
        )
        self._scaled = self.precision == "fp16"
        # Device scalars, so that a step never waits to read them. Checkpoints hold them by name.
        self.scalars = {
            "table_steps": self.row_adam.steps,
            "loss_scale": torch.tensor(FIRST_LOSS_SCALE, device=group.device),
            "steps_at_scale": torch.zeros((), device=group.device),
        }
        self._skipped = torch.zeros((), device=group.device)

    def step(self, batch: Batch, step: int, targets: int) -> Tensor:
        """Descends the mean loss over all workers' `targets`. Returns this worker's summed loss."""
        group = self._group
        scale = self.scalars["loss_scale"] if self._scaled else 1.0
        self._dropout.seed(randomness.key(self._seed, "dropout", step, group.rank), group.device)

        rows, route = self.table.fetch(batch.items)
        rows.requires_grad_()
        # DeepSpeed averages dense gradients over workers while owners sum the rows', so the size goes in and out.
        weight = scale * group.size / targets
        losses = [self.engine.backward(rows, part.to(group.device), weight) for part in batch.parts]
        assert rows.grad is not None
        gradients = self.table.collect(rows.grad.div_(group.size), route)

        def judge(dense_square: Tensor) -> Verdict:
            norm = group.sum(dense_square + torch.linalg.vector_norm(gradients).square()).sqrt()
            divisor = (norm / self._clip).clamp(min=scale) if self._clip else torch.ones_like(norm) * scale
            return Verdict(divisor, overflow=norm.isfinite().logical_not().float())

        verdict = self.engine.step(judge)
        self.row_adam.step(route.touched, gradients, verdict)
        self._skipped += verdict.overflow
        if self._scaled:
            self._rescale(verdict.overflow)
        return torch.stack(losses).sum()

    def _rescale(self, overflow: Tensor) -> None:
        """Halves the loss scale after an overflow, and doubles it after a long run without one."""
        scale, steps = self.scalars["loss_scale"], self.scalars["steps_at_scale"]
        steps.add_(1).mul_(1 - overflow)
        doubled = (steps == _STEPS_TO_DOUBLE_SCALE).float()
        scale.mul_(1 + doubled - overflow / 2)
        steps.mul_(1 - doubled)

    def diverged(self) -> bool:
        """Whether gradients are not finite for a reason that a lower loss scale cannot mend."""
        if self._scaled:
            return float(self.scalars["loss_scale"]) < 1 / FIRST_LOSS_SCALE
        return bool(self._skipped)
