"""The loss around a user's own function, which `loss.name=pkg.module:function` names."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from seqrec_dist.core.imports import import_object
from seqrec_dist.errors import UserError
from seqrec_dist.objectives.losses import HIDDEN, Loss, LossAndGradients


class CustomLoss(Loss):
    """Takes the function's derivatives from autograd, a chunk of targets at a time. It gets its scores in fp32."""

    @cached_property
    def _function(self) -> Any:
        return import_object("loss.name", self.settings.name)

    def __call__(self, positive: Tensor, negative: Tensor) -> LossAndGradients:
        with torch.enable_grad():
            scores = [tensor.detach().float().requires_grad_() for tensor in (positive, negative)]
            loss = self._checked(*scores)
            by_positive, by_negative = torch.autograd.grad(loss.sum(), scores, materialize_grads=True)
        # A negative that is ruled out gets no gradient, whatever the function makes of its score.
        by_negative = by_negative.masked_fill(negative < HIDDEN / 2, 0).to(negative.dtype)
        return LossAndGradients(loss.detach().float(), by_positive, by_negative, torch.ones_like(positive))

    def _checked(self, positive: Tensor, negative: Tensor) -> Tensor:
        name = self.settings.name
        try:
            loss = self._function(positive, negative)
        except (UserError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise UserError(
                f"loss.name={name} fails for scores of shapes {list(positive.shape)} and {list(negative.shape)}: "
                f"{error!r}"
            ) from error
        if not isinstance(loss, Tensor) or loss.shape != positive.shape:
            found = f"shape {list(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise UserError(f"loss.name={name} must return a loss per target, {list(positive.shape)}, not {found}.")
        if not loss.requires_grad:
            raise UserError(f"loss.name={name} has no gradient: compute it from the scores with torch's operators.")
        return loss
