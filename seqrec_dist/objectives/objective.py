"""A model and a loss as one module: from fetched rows to the summed loss."""

import pkgutil
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.distributed.group import Group
from seqrec_dist.models.base import Model
from seqrec_dist.objectives.losses import HIDDEN, Loss
from seqrec_dist.objectives.settings import LOSSES, LossSettings
from seqrec_dist.ops.kernels import inner, outer_sum
from seqrec_dist.ops.packing import MicroBatch
from seqrec_dist.tables.sharded import shard_rows

# The scores that exist at a time: what a CPU's cache holds, or what fills a GPU.
_CHUNK_SCORES = {"cpu": 2**19, "cuda": 2**27}
# Each chunk reads all keys and adds to their gradients, so it takes this many targets, up to a limit on its scores.
_FEWEST_TARGETS, _MOST_SCORES = 768, 2**26


class Objective(nn.Module):
    def __init__(
        self, model: Model, loss: LossSettings, catalog: int, group: Group, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.model, self.dtype = model, dtype
        self.loss: Loss = pkgutil.resolve_name(LOSSES[loss.name])(loss, catalog, group)

    def forward(self, rows: Tensor, part: MicroBatch, shard: Tensor | None = None) -> Tensor:
        """The loss summed over the part's targets. rows: [fetched items, table_width]. Full softmax takes `shard`."""
        mixed, slots = self.dtype != torch.float32, len(part.weights)
        if not len(rows):  # a worker without targets still has a spare slot
            rows = F.pad(rows, (0, 0, 0, 1))
        # One lookup has one gradient, where three would each fill a table with zeros.
        inputs, candidates = rows.index_select(0, part.lookups).split([slots, len(part.lookups) - slots])
        with torch.autocast(rows.device.type, self.dtype) if mixed else nullcontext():
            queries = self.model(inputs, part.packing)
        keys = self.model.keys(candidates)
        if shard is None and part.offsets is None:
            return self._per_position(queries, keys.view(-1, slots, keys.shape[1]), part)
        positives, negatives = keys.split([slots, len(keys) - slots])
        positive = (queries * positives).sum(1)
        if shard is not None:
            return self._over_shards(queries, positive, self.model.keys(shard), part.weights)
        losses, *slopes = self._in_chunks(queries, positive, negatives, part.weights, part.offsets, part.hits)
        return _WithSlopes.apply(losses.sum(), slopes, queries, positive, negatives)

    def _per_position(self, queries: Tensor, keys: Tensor, part: MicroBatch) -> Tensor:
        """keys: [1 + negatives, slots, width], the positives first."""
        with torch.no_grad():
            scores = (queries * keys).sum(2)
            found = self.loss(scores[0], scores[1:].T.masked_fill(part.hits, HIDDEN))
            slopes = torch.cat([found.positive.unsqueeze(0), found.negative.T * found.factor]).mul_(part.weights)
            by_input = [(slopes.unsqueeze(2) * keys).sum(0), slopes.unsqueeze(2) * queries]
        return _WithSlopes.apply(found.loss @ part.weights.sign(), by_input, queries, keys)

    def _over_shards(self, queries: Tensor, positive: Tensor, keys: Tensor, weights: Tensor) -> Tensor:
        """Every worker scores all workers' queries against its own shard's `keys`."""
        group = self.loss.group
        sizes = group.gather(len(queries))
        mine = slice(sum(sizes[: group.rank]), sum(sizes[: group.rank + 1]))
        everyone = group.concatenate(torch.column_stack([queries, positive, weights]).detach(), sizes)
        all_queries, all_positive, all_weights = everyone[:, :-2].contiguous(), everyone[:, -2], everyone[:, -1]
        # An empty shard has one hidden key.
        some, offsets = (keys, None) if len(keys) else (F.pad(keys, (0, 0, 0, 1)), keys.new_full((1,), HIDDEN))
        losses, by_query, by_positive, by_key = self._in_chunks(
            all_queries, all_positive, some, all_weights, offsets, width=shard_rows(self.loss.catalog, group)
        )
        slopes = [group.sum(by_query)[mine], by_positive[mine], by_key[: len(keys)]]
        return _WithSlopes.apply(losses[mine].sum(), slopes, queries, positive, keys)

    @torch.no_grad()
    def _in_chunks(
        self,
        queries: Tensor,
        positive: Tensor,
        keys: Tensor,
        weights: Tensor,
        offsets: Tensor | None,
        hits: Tensor | None = None,
        width: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The losses against shared `keys`, and their weighted sum's gradients by queries, positives and keys."""
        dtype = torch.float32 if self.model.fp32_scores else self.dtype
        width = width or len(keys)
        size = max(_CHUNK_SCORES[keys.device.type] // width, min(_FEWEST_TARGETS, _MOST_SCORES // width), 1)
        keys, offsets = keys.to(dtype), None if offsets is None else offsets.to(dtype)
        chunks, by_key = [], None
        for start in range(0, len(queries), size):
            chunk = slice(start, start + size)
            scores = inner(queries[chunk].to(dtype), keys, offsets)
            if hits is not None:
                scores.scatter_add_(1, hits[chunk].clamp(min=0), (hits[chunk] >= 0).to(dtype) * HIDDEN)
            found = self.loss(positive[chunk], scores)
            factor = (found.factor * weights[chunk]).unsqueeze(1)
            chunks.append((found.loss, inner(found.negative, keys.T) * factor, found.positive))
            addend = outer_sum(found.negative, (queries[chunk] * factor).to(dtype))
            by_key = addend.float() if by_key is None else by_key.add_(addend)
        assert by_key is not None
        losses, by_query, by_positive = map(torch.cat, zip(*chunks, strict=True))
        return losses * weights.sign(), by_query, by_positive * weights, by_key


class _WithSlopes(torch.autograd.Function):
    """Attaches a value to the graph, given its gradient by each of the tensors that it came from."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, slopes: list[Tensor], *sources: Tensor) -> Tensor:
        ctx.save_for_backward(*slopes)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * slope for slope in ctx.saved_tensors)
