"""What every model offers to losses and ranking."""

import pkgutil
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from seqrec_dist.core.ragged import Ints
from seqrec_dist.errors import UserError
from seqrec_dist.models.encoder import Encoder
from seqrec_dist.models.settings import MODELS, ModelSettings
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import Packing
from seqrec_dist.ops.tiling import RecordingTiling

# A row's entries stay near 0.1 under weight decay, and an item's bias needs a wider range.
_BIAS_SCALE = 5.0


class Model(nn.Module, ABC):
    """Turns rows of the item table into queries and keys. An item's score is `query · key`.

    A score with biases, `q·k + b_q + b_k`, is the same inner product of `[q, b_q, 1]` and `[k, 1, b_k]`.
    The table is not part of the module: callers pass the rows that they fetched.
    """

    encoder: Encoder
    # The names of the encoder's towers.
    towers: tuple[str, ...] = ("encoder",)
    # Whether scores need fp32 even in a mixed-precision step.
    fp32_scores = False

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.dropout = Dropout(settings.dropout)

    @property
    def table_width(self) -> int:
        """Untied, a row is an item's embedding as an input followed by its embedding as a candidate."""
        return self.encoder.width * (1 if self.settings.tied else 2)

    def forward(self, rows: Tensor, packing: Packing, at: Ints | None = None) -> Tensor:
        """The fp32 query after each slot's event, or only `at` some: [slots, table_width] -> [slots, query_width]."""
        return self.queries(self.encoder(rows, packing, at))

    def attention(self, rows: Tensor, packing: Packing) -> dict[str, Tensor]:
        """Each tower's and block's weights, [heads, query, key], for a packing of one row."""
        tiling = RecordingTiling.of(packing, self.encoder.heads)
        self.encoder(rows, packing, tiling=tiling)
        return {
            f"{tower}.blocks.{block}": weights.chunk(len(self.towers))[index]
            for index, tower in enumerate(self.towers)
            for block, weights in enumerate(tiling.weights)
        }

    def _as_candidates(self, rows: Tensor) -> Tensor:
        return rows if self.settings.tied else rows[:, self.encoder.width :]

    @abstractmethod
    def queries(self, states: Tensor) -> Tensor:
        """[n, the encoder's width] -> [n, query_width]"""

    @abstractmethod
    def keys(self, rows: Tensor) -> Tensor:
        """Each item's key, from its row alone: [items, table_width] -> [items, query_width]."""

    @property
    def alike_by_keys(self) -> bool:
        """Whether the keys of `likeness` are the model's own."""
        return True

    @abstractmethod
    def likeness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Items as queries and as keys, whose inner product tells how alike two items are."""

    def variances(self, queries: Tensor) -> Tensor:
        """The variance in each dimension of the Gaussians that these queries stand for."""
        raise UserError(f"{self.settings.name} has no uncertainty. Train with model.name=dt4sr for that.")


class PointModel(Model):
    """Scores a state against an item's row: by dot product, or with a temperature by their cosine divided by it.

    A cosine cannot tell a popular item by its row's length. With `item_bias`, the row's last entry does that instead.
    """

    def queries(self, states: Tensor) -> Tensor:
        if not self.settings.temperature:
            return states
        return self._directions(states, 1 / self.settings.temperature, torch.ones_like(states[:, -1:]))

    def keys(self, rows: Tensor) -> Tensor:
        rows = self._as_candidates(rows)
        return self._directions(rows, 1.0, rows[:, -1:] * _BIAS_SCALE) if self.settings.temperature else rows

    @property
    def alike_by_keys(self) -> bool:
        return self.settings.temperature > 0

    def likeness(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        candidates = self._as_candidates(rows)
        if not self.settings.temperature:
            return (unit := _scaled(candidates, 1.0)), unit
        return self._directions(candidates, 1.0, torch.zeros_like(rows[:, -1:])), self.keys(rows)

    def _directions(self, vectors: Tensor, length: float, last: Tensor) -> Tensor:
        """The vectors at this length. With `item_bias`, their last entry is left out of that and becomes `last`."""
        if self.settings.item_bias:
            return torch.cat([_scaled(vectors[:, :-1], length), last], 1)
        return _scaled(vectors, length)


def _scaled(vectors: Tensor, length: float) -> Tensor:
    """`F.normalize` times `length`. Its gradient takes half the time, since it divides no matrix."""
    return vectors * ((vectors * vectors).sum(1, keepdim=True).clamp(min=1e-24).rsqrt() * length)


def build_model(settings: ModelSettings, seed: int = 0) -> Model:
    """A model on the CPU whose first weights depend on `seed` only."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model: Model = pkgutil.resolve_name(MODELS[settings.name])(settings)
    return model
