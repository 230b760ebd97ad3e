"""The score of every model whose items are points: a dot product, or a cosine with a temperature and a bias."""

import torch
from torch import Tensor

from seqrec_dist.models.model import Model
from seqrec_dist.ops.pointwise import normalize

# A row's entries stay near 0.1 under weight decay, and an item's bias needs a wider range.
_BIAS_SCALE = 5.0


class DotProductModel(Model):
    """Scores a state `s` against an item's embedding `e`.

    Without a temperature the score is `s · e`, and with one `cos(s, e) / temperature`. A cosine cannot tell a popular
    item by its embedding's length. So with `item_bias` it leaves out the last entry, and `5 e[-1]` is added.
    """

    def queries(self, states: Tensor) -> Tensor:
        if not self.settings.temperature:
            return states
        directions = self._directions(states, length=1 / self.settings.temperature)
        return torch.cat([directions, torch.ones_like(states[:, -1:])], 1) if self._biased else directions

    def keys(self, rows: Tensor) -> Tensor:
        embeddings = self.candidate_embeddings(rows)
        if not self.settings.temperature:
            return embeddings
        if not self._biased:
            return self._directions(embeddings)
        bias = embeddings[:, -1:] * _BIAS_SCALE
        return torch.cat([self._directions(embeddings), bias], 1)

    def similarity_queries(self, rows: Tensor) -> Tensor:
        directions = self._directions(self.candidate_embeddings(rows))
        return torch.cat([directions, torch.zeros_like(rows[:, -1:])], 1) if self._biased else directions

    def similarity_keys(self, rows: Tensor) -> Tensor:
        return self.similarity_queries(rows) if self.has_similarity_keys else self.keys(rows)

    @property
    def has_similarity_keys(self) -> bool:
        return not self.settings.temperature

    @property
    def _biased(self) -> bool:
        return self.settings.item_bias and self.settings.temperature > 0

    def _directions(self, vectors: Tensor, length: float = 1.0) -> Tensor:
        """The vectors at this length, without the entry that holds the bias."""
        return normalize(vectors[:, :-1] if self._biased else vectors, length)
