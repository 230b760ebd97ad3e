"""What every model offers to losses and ranking, and how one is built from its settings."""

import pkgutil
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from seqrec_dist.core.event_columns import Codings
from seqrec_dist.core.imports import import_object
from seqrec_dist.core.ragged import Ints
from seqrec_dist.errors import UserError
from seqrec_dist.models.encoder import Encoder
from seqrec_dist.models.events import EventEmbedding
from seqrec_dist.models.item_tower import ItemTower
from seqrec_dist.models.settings import CUSTOM_MODEL, MODELS, ModelSettings
from seqrec_dist.ops.dropout import Dropout
from seqrec_dist.ops.packing import Packing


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
        # How the events' types and features that it reads are held.
        self.codings: Codings = {}
        self.tower: ItemTower | None = None

    @property
    def table_width(self) -> int:
        """The length of an item's row. Untied, it is the embedding as an input followed by that as a candidate."""
        return self.encoder.width * (1 if self.settings.tied else 2)

    def forward(self, rows: Tensor, packing: Packing, at: Ints | None = None) -> Tensor:
        """The fp32 query after each slot's event, or only `at` some: [slots, table_width] -> [slots, query_width]."""
        return self.queries(self.encoder(rows, packing, at))

    def items(self, rows: Tensor, content: Tensor | None) -> Tensor:
        """The rows that the other methods take, from the table's and from any content, as `ItemTower` takes it."""
        return rows if self.tower is None else self.tower(rows, content)

    def attention(self, rows: Tensor, packing: Packing) -> dict[str, Tensor]:
        """Each tower's and block's attention weights, [heads, query, key], for a packing of one row."""
        blocks = self.encoder.attention_weights(rows, packing)
        return {
            f"{tower}.blocks.{block}": weights.chunk(len(self.towers))[index]
            for index, tower in enumerate(self.towers)
            for block, weights in enumerate(blocks)
        }

    def candidate_embeddings(self, rows: Tensor) -> Tensor:
        """The part of each row that is scored: [items, table_width] -> [items, the encoder's width]."""
        return rows if self.settings.tied else rows[:, self.encoder.width :]

    @abstractmethod
    def queries(self, states: Tensor) -> Tensor:
        """The query for each of the encoder's states: [n, the encoder's width] -> [n, query_width]."""

    @abstractmethod
    def keys(self, rows: Tensor) -> Tensor:
        """Each item's key, from its row alone: [items, table_width] -> [items, query_width]."""

    @abstractmethod
    def similarity_queries(self, rows: Tensor) -> Tensor:
        """Items as queries, whose inner product with `similarity_keys` tells how alike two items are."""

    def similarity_keys(self, rows: Tensor) -> Tensor:
        """The keys for `similarity_queries`."""
        return self.keys(rows)

    @property
    def has_similarity_keys(self) -> bool:
        """Whether `similarity_keys` differ from `keys`."""
        return False

    def variances(self, queries: Tensor) -> Tensor:
        """The variance in each dimension of the Gaussians that these queries stand for."""
        raise UserError(f"{self.settings.name} has no uncertainty. Train with model.name=dt4sr for that.")


def build_model(settings: ModelSettings, seed: int = 0, codings: Codings | None = None, content: bool = False) -> Model:
    """A model on the CPU whose first weights depend on `seed` only. A user's encoder is imported for it.

    It reads the events' columns that have `codings`, and with `content` the items'.
    """
    if settings.is_custom:
        import_object("model.name", settings.name)  # before seeding, since a first import may draw random numbers
    elif settings.name not in MODELS:
        raise UserError(f"This release has no model named {settings.name}. Upgrade seqrec_dist.")
    kind = pkgutil.resolve_name(CUSTOM_MODEL if settings.is_custom else MODELS[settings.name])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model: Model = kind(settings)
        if content:
            model.tower = ItemTower(model.table_width)
    model.codings = codings or {}
    if model.codings or settings.time_gaps:
        model.encoder.events = EventEmbedding(model.codings, settings.time_gaps, model.encoder.width)
    return model
