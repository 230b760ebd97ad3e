"""The score of every model whose items are points: a dot product, or a cosine with a temperature and a bias."""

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
        temperature = self.settings.temperature
        return self._directions(states, 1 / temperature, bias_scale=0, bias_offset=1) if temperature else states

    def keys(self, rows: Tensor) -> Tensor:
        embeddings = self.candidate_embeddings(rows)
        return self._directions(embeddings, bias_scale=_BIAS_SCALE) if self.settings.temperature else embeddings

    def similarity_queries(self, rows: Tensor) -> Tensor:
        return self._directions(self.candidate_embeddings(rows))

    def similarity_keys(self, rows: Tensor) -> Tensor:
        return self.similarity_queries(rows) if self.has_similarity_keys else self.keys(rows)

    @property
    def has_similarity_keys(self) -> bool:
        return not self.settings.temperature

    def _directions(self, vectors: Tensor, length: float = 1, bias_scale: float = 0, bias_offset: float = 0) -> Tensor:
        """The vectors at this length. An entry that holds a bias stays out of that, and is scaled and offset."""
        biased = self.settings.item_bias and self.settings.temperature > 0
        return normalize(vectors, length, (bias_scale, bias_offset) if biased else None)
