"""What every model offers to losses and ranking."""

import pkgutil
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from seqrec_dist.batch import Packing
from seqrec_dist.errors import UserError
from seqrec_dist.models.dropout import Dropout
from seqrec_dist.models.settings import MODELS, ModelSettings


class Model(nn.Module, ABC):
    """Turns rows of the item table into queries and keys. An item's score is `query · key`.

    A score with biases, `q·k + b_q + b_k`, is the same inner product of `[q, b_q, 1]` and `[k, 1, b_k]`.
    The table is not part of the module: callers pass the rows that they fetched.
    """

    # The table's width, in multiples of `dim`.
    towers = 1
    # Whether scores need fp32 even in a mixed-precision step.
    fp32_scores = False

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.dropout = Dropout(settings.dropout)

    @property
    def table_width(self) -> int:
        return self.towers * self.settings.dim

    @abstractmethod
    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """The fp32 query after each event: [events, table_width] -> [events, query_width]."""

    @abstractmethod
    def keys(self, rows: Tensor) -> Tensor:
        """Each item's key, from its row alone: [items, table_width] -> [items, query_width]."""

    @abstractmethod
    def likeness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Items as queries and as keys, whose inner product tells how alike two items are."""

    def variances(self, queries: Tensor) -> Tensor:
        """The variance in each dimension of the Gaussians that these queries stand for."""
        raise UserError(f"{self.settings.name} has no uncertainty. Train with model.name=dt4sr for that.")


def build_model(settings: ModelSettings, seed: int = 0) -> Model:
    """A model on the CPU whose first weights depend on `seed` only."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model: Model = pkgutil.resolve_name(MODELS[settings.name])(settings)
    return model
