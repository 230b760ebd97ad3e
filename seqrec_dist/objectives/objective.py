"""A model and a loss as one module: from fetched rows to the summed loss."""

import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrec_dist.distributed.group import Group
from seqrec_dist.models.model import Model
from seqrec_dist.objectives.losses import HIDDEN, Loss
from seqrec_dist.objectives.micro_batch import MicroBatch
from seqrec_dist.objectives.settings import CUSTOM_LOSS, LOSSES, LossSettings
from seqrec_dist.ops.compiling import compiled
from seqrec_dist.ops.device import mixed_precision, work_sizes
from seqrec_dist.ops.hard_negatives import Candidates, draw_hard_negatives
from seqrec_dist.ops.linear import inner, outer_sum
from seqrec_dist.ops.picks import Picks
from seqrec_dist.ops.rows import take_rows
from seqrec_dist.tables.routes import shard_rows

# Each chunk reads all keys and adds to their gradients, so it takes this many targets, up to a limit on its scores.
_FEWEST_TARGETS, _MOST_SCORES = 768, 2**26


class Objective(nn.Module):
    """The module that the engine trains. `dtype` is the precision of the encoder and of the scores."""

    def __init__(
        self, model: Model, loss: LossSettings, num_items: int, group: Group, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.model = model
        self.dtype = dtype
        kind = pkgutil.resolve_name(CUSTOM_LOSS if loss.is_custom else LOSSES[loss.name])
        self.loss: Loss = kind(loss, num_items, group)

    def forward(self, rows: Tensor, batch: MicroBatch, shard: Tensor | None = None) -> Tensor:
        """The loss summed over the batch's targets. rows: [fetched items, table_width]. Full softmax needs `shard`."""
        slots, targets = len(batch.packing.positions), len(batch.weights)
        rows = self.model.items(rows, batch.content)
        if not len(rows):  # a worker without targets still has a spare slot
            rows = F.pad(rows, (0, 0, 0, 1))
        if batch.offsets is not None or (shard is None and batch.log_q_correction is None):
            return self._on_own_negatives(rows, batch)
        # One lookup has one gradient, where three would each fill a table with zeros.
        inputs, candidates = take_rows(rows, batch.lookups).split([slots, len(batch.lookups) - slots])
        queries, keys = self._queries(inputs, batch), self.model.keys(candidates)
        positives, negatives = keys.split([targets, len(keys) - targets])
        positive = (queries * positives).sum(1)
        if shard is not None:
            return self._over_shards(
                queries, positive, self.model.keys(self.model.items(shard, batch.shard_content)), batch.weights
            )
        losses, *gradients = self._in_chunks(
            queries, positive, negatives, batch.weights, batch.log_q_correction, batch.hits
        )
        return _WithGradients.apply(losses.sum(), gradients, queries, positive, negatives)

    def use_compiled_graphs(self, device: torch.device, backend: Any = "inductor") -> None:
        """From now on `forward` runs as one graph for each of the few batch shapes."""
        graph = compiled(self.forward, device, backend)

        def forward(rows: Tensor, batch: MicroBatch, shard: Tensor | None = None) -> Tensor:
            # The number of fetched rows differs in each step. That of lookups bounds it, unless passes share them.
            padding = (0, 0, 0, -len(rows) % len(batch.lookups))
            content = None if batch.content is None else F.pad(batch.content, padding)
            return graph(F.pad(rows, padding), replace(batch, content=content, shard_content=None))

        self.forward = forward  # type: ignore[method-assign]

    def _queries(self, inputs: Tensor, batch: MicroBatch) -> Tensor:
        with mixed_precision(inputs.device, self.dtype):
            queries = self.model(inputs, batch.packing)
        return queries if batch.slots is None else take_rows(queries, batch.slots)

    def _over_shards(self, queries: Tensor, positive: Tensor, keys: Tensor, weights: Tensor) -> Tensor:
        """The summed loss over the catalog: every worker scores all workers' queries against its own shard's `keys`."""
        group = self.loss.group
        sizes = group.gather(len(queries))
        mine = slice(sum(sizes[: group.rank]), sum(sizes[: group.rank + 1]))
        everyone = group.concatenate(torch.column_stack([queries, positive, weights]).detach(), sizes)
        all_queries, all_positive, all_weights = everyone[:, :-2].contiguous(), everyone[:, -2], everyone[:, -1]
        # An empty shard has one hidden key.
        some, hidden = (keys, None) if len(keys) else (F.pad(keys, (0, 0, 0, 1)), keys.new_full((1,), HIDDEN))
        losses, by_query, by_positive, by_key = self._in_chunks(
            all_queries, all_positive, some, all_weights, hidden, width=shard_rows(self.loss.num_items, group)
        )
        gradients = [group.sum(by_query)[mine], by_positive[mine], by_key[: len(keys)]]
        return _WithGradients.apply(losses[mine].sum(), gradients, queries, positive, keys)

    def _on_own_negatives(self, rows: Tensor, batch: MicroBatch) -> Tensor:
        """The summed loss where each target has a few negatives: its own, or the hard ones among those shared."""
        slots, targets = len(batch.packing.positions), len(batch.weights)
        inputs, candidates = batch.lookups[:slots], batch.lookups[slots:]
        queries, keys = self._queries(take_rows(rows, inputs), batch), self.model.keys(rows)
        with torch.no_grad():
            if batch.offsets is None:
                picks = Picks.scored(queries, keys, candidates.view(-1, targets).T.contiguous())
                negative = picks.scores[:, 1:].masked_fill(batch.hits, HIDDEN)
            else:
                assert batch.log_q_correction is not None
                hits, wanted = batch.hits[:, 0].contiguous(), self.loss.settings.hard_negatives
                positives, shared = candidates[:targets], candidates[targets:]
                among = Candidates(positives, shared, batch.log_q_correction, hits, batch.offsets)
                picks = draw_hard_negatives(queries, keys, among, wanted, coarse=not self.model.fp32_scores)
                negative = picks.scores[:, 1:].clamp(min=HIDDEN)
            found = self.loss(picks.scores[:, 0], negative)
            by_score = torch.column_stack([found.by_positive, found.by_negative * found.factor.unsqueeze(1)])
            gradients = picks.gradients(by_score.mul_(batch.weights.unsqueeze(1)), queries, keys)
        return _WithGradients.apply(found.loss @ batch.weights.sign(), gradients, queries, keys)

    @torch.no_grad()
    def _in_chunks(
        self,
        queries: Tensor,
        positive: Tensor,
        keys: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        hits: Tensor | None = None,
        width: int | None = None,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The losses against shared `keys`, and their weighted sum's gradients by queries, positives and keys.

        `bias` [keys] is added to the scores. `width` stands in for the number of keys where workers must cut alike.
        """
        dtype = torch.float32 if self.model.fp32_scores else self.dtype
        width = width or len(keys)
        size = max(work_sizes(keys.device).loss_scores // width, min(_FEWEST_TARGETS, _MOST_SCORES // width), 1)
        keys = keys.to(dtype)
        bias = None if bias is None else bias.to(dtype)
        chunks, by_key = [], None
        for start in range(0, len(queries), size):
            chunk = slice(start, start + size)
            scores = inner(queries[chunk].to(dtype), keys, bias)
            if hits is not None:
                scores.scatter_add_(1, hits[chunk].clamp(min=0), (hits[chunk] >= 0).to(dtype) * HIDDEN)
            found = self.loss(positive[chunk], scores)
            factor = (found.factor * weights[chunk]).unsqueeze(1)
            chunks.append((found.loss, inner(found.by_negative, keys.T) * factor, found.by_positive))
            addend = outer_sum(found.by_negative, (queries[chunk] * factor).to(dtype))
            by_key = addend.float() if by_key is None else by_key.add_(addend)
        assert by_key is not None
        losses, by_query, by_positive = map(torch.cat, zip(*chunks, strict=True))
        return losses * weights.sign(), by_query, by_positive * weights, by_key


class _WithGradients(torch.autograd.Function):
    """Attaches a value to the graph, given its gradient by each of the tensors that it came from."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: Sequence[Tensor], *sources: Tensor) -> Tensor:
        ctx.save_for_backward(*gradients)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * saved for saved in ctx.saved_tensors)
