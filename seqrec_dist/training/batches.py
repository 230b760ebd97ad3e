"""From a worker's share of users to the batch that a step runs on. All workers build their batches together."""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqrec_dist.core import dates, randomness
from seqrec_dist.core.event_columns import TIMES, WEIGHTS, Codings, as_read
from seqrec_dist.core.ragged import Ints, Ragged, distinct_places, ranges
from seqrec_dist.data.dataset import Dataset, Reader
from seqrec_dist.data.loading.lanes import Lanes
from seqrec_dist.data.loading.prefetch import prefetch
from seqrec_dist.data.loading.sequences import SequenceBatch, Sequences
from seqrec_dist.distributed.group import Group
from seqrec_dist.objectives import negatives
from seqrec_dist.objectives.micro_batch import MicroBatch
from seqrec_dist.objectives.shared import SharedSampler
from seqrec_dist.ops.device import has_idle_host, has_kernels, pinned, work_sizes
from seqrec_dist.ops.hard_negatives import OFFSETS
from seqrec_dist.ops.packing import Layout, Shape, pack, round_up
from seqrec_dist.tables.routes import Route, plan_routes
from seqrec_dist.training.settings import WorkerSettings

_BURST = 16
# Below this share of targets among the events, it pays to pick their slots out.
_FEW_TARGETS = 0.8
# One sequence in this many trains on its items alone, so that the model also serves histories that have nothing else.
_BARE = 8


@dataclass(frozen=True)
class Batch:
    """One worker's share of a step: how its rows travel, and its forward passes. `targets` counts all workers'.

    without_ids: [the route's items], whether each stands by its content alone in this step.
    """

    route: Route
    micro_batches: tuple[MicroBatch, ...]
    targets: int
    without_ids: Tensor | None = None


class Batches:
    def __init__(
        self, dataset: Dataset, settings: WorkerSettings, group: Group, codings: Codings | None = None
    ) -> None:
        """`codings` are those of the model."""
        train, loss = settings.train, settings.loss
        assert train.lanes is not None
        self._settings = settings
        self._manifest = dataset.manifest
        self._codings = codings or {}
        self._num_items = dataset.manifest.items
        self._group = group.twin()  # batches may be built on a thread of their own, while earlier steps compute
        # ZeRO 3 gathers weights in each call of a user's encoder, so every worker must make the same number: one.
        one_call = settings.model.is_custom and train.zero_stage == 3
        uniform = work_sizes(group.device).uniform_rows or train.compile or one_call
        self._shape: Shape = "uniform" if uniform else "fitted" if settings.model.attends_in_tiles else "line"
        timed = settings.model.reads_times or (train.old_until is not None and train.old_weight != 1)
        reader = Reader(dataset, "train", [WEIGHTS, *self._codings, *[TIMES] * timed])
        sequences = Sequences(reader, settings.model.max_len, train.windows)
        self._lanes = Lanes(sequences, train.lanes, train.batch_size, settings.run.seed, group.rank, group.size)
        self.steps_per_epoch = self._lanes.steps
        shares = loss.sampling != "per_position" and not loss.whole_catalog
        self._sampler = (
            SharedSampler(loss, replace(dataset.catalog, size=self._manifest.logged_items), self._group)
            if shares
            else None
        )
        self._few_targets = (
            dataset.manifest.train_targets or math.inf
        ) < _FEW_TARGETS * dataset.manifest.train_positions
        # A GPU and a compiled graph are faster with all negatives.
        self._draws_hard = (
            loss.has_hard_negatives and loss.hard_negatives and has_kernels(group.device) and not train.compile
        )

    def between(self, first: int, stop: int) -> Generator[Batch, None, None]:
        """This worker's batches for the run's steps from `first` to `stop`, all of one epoch."""
        ahead = has_idle_host(self._group.device)
        with closing(prefetch(self._bursts(first, stop)) if ahead else self._bursts(first, stop)) as bursts:
            for burst in bursts:
                yield from burst

    def _bursts(self, first: int, stop: int) -> Generator[list[Batch], None, None]:
        """The batches in lists of several steps, which share the collectives that plan them."""
        (epoch, within), device = divmod(first, self.steps_per_epoch), self._group.device
        with closing(self._lanes.epoch(epoch, within)) as shares:
            for start in range(first, stop, _BURST):
                steps = zip(range(start, min(start + _BURST, stop)), shares, strict=False)
                items, passes, targets = zip(*(self._passes(share, step) for step, share in steps), strict=True)
                routes, totals = plan_routes(items, self._num_items, self._group), self._group.total(*targets)
                dropped = [self._dropped_ids(some, step) for step, some in enumerate(items, start)]
                yield list(map(Batch, [route.pinned(device) for route in routes], passes, totals, dropped))

    def _dropped_ids(self, items: Ints, step: int) -> Tensor | None:
        """An item that has no events has no row, so its content must learn to stand alone."""
        if not (self._manifest.item_facts and self._manifest.item_facts.width):
            return None
        draws = randomness.below(2**20, randomness.derive_seed(self._settings.run.seed, "ids", step), items)
        return pinned(torch.from_numpy(draws < 2**20 * self._settings.train.id_dropout), self._group.device)

    def _passes(self, share: SequenceBatch, step: int) -> tuple[Ints, tuple[MicroBatch, ...], int]:
        """The distinct items that this worker needs, its forward passes, and its number of targets."""
        seed = randomness.derive_seed(self._settings.run.seed, "negatives", step)
        settings, device = self._settings, self._group.device
        inputs, positives, weights = self._inputs_and_targets(share, seed)
        candidates, shared = positives[:, None], None
        if self._sampler:
            shared = self._sampler.draw(positives, seed)
        elif not settings.loss.whole_catalog:
            drawn = negatives.per_position(share, settings.loss.negatives or 0, self._manifest.logged_items, seed)
            candidates = np.concatenate([candidates, drawn], axis=1)
        common = shared.items if shared else positives[:0]
        items, (input_rows, candidate_rows, common_rows) = distinct_places(inputs.values, candidates, common)
        hits = shared.hits(positives)[:, None] if shared else candidates[:, 1:] == candidates[:, :1]

        offsets = None
        if self._draws_hard:
            places = share.numbers[inputs.owners] * settings.model.max_len + ranges(0 * inputs.lengths, inputs.lengths)
            offsets = randomness.below(OFFSETS, randomness.derive_seed(seed, "hard"), places)

        micro_batches, passes = [], settings.train.accumulation
        for index in range(passes):
            start, stop = index * len(inputs) // passes, (index + 1) * len(inputs) // passes
            targets = slice(inputs.offsets[start], inputs.offsets[stop])
            layout = pack(inputs.lists(start, stop), settings.model.max_len, self._shape, settings.model.is_custom)
            per_target, slots = self._placing(layout, weights[targets])
            lookups = [layout.spread(input_rows[targets]), per_target(candidate_rows[targets]).T.flatten()]
            micro_batch = MicroBatch(
                layout.packing,
                lookups=torch.cat([*lookups, torch.from_numpy(common_rows)] if shared else lookups),
                weights=per_target(weights[targets]),
                hits=per_target(hits[targets]),
                log_q_correction=torch.from_numpy(shared.log_q_correction) if shared else None,
                offsets=None if offsets is None else per_target(offsets[targets]),
                slots=slots,
            )
            micro_batches.append(micro_batch.pinned(device))
        return items, tuple(micro_batches), int(np.count_nonzero(weights))

    def _placing(self, layout: Layout, weights: NDArray[np.float32]) -> tuple[Callable[..., Tensor], Tensor | None]:
        """A function from a value for each event to one for each of a micro-batch's targets, and those targets' slots.

        Where many events are no targets, the loss leaves their slots out.
        """
        if not self._few_targets:
            return layout.spread, None
        kept = np.flatnonzero(weights)
        size = round_up(max(len(kept), 1), significant_bits=2 if self._shape == "uniform" else 5)

        def per_target(values: NDArray[Any]) -> Tensor:
            return torch.from_numpy(
                np.concatenate([values[kept], np.zeros_like(values, shape=(size - len(kept), *values.shape[1:]))])
            )

        return per_target, per_target(layout.slots)

    def _inputs_and_targets(self, share: SequenceBatch, seed: int) -> tuple[Ragged, Ints, NDArray[np.float32]]:
        """The sequences that the encoder reads, the item that follows each of their events, and its loss's weight."""
        events, train = share.events, self._settings.train
        inputs, targets = events.cut(0, events.lengths - 1), events.cut(1, events.lengths)
        weights = np.ones(len(targets.values), np.float32)
        if WEIGHTS in targets.columns:
            weights *= targets.columns[WEIGHTS] / self._manifest.mean_weight
        if TIMES in targets.columns and train.old_until is not None:
            weights[targets.columns[TIMES] <= dates.microseconds(train.old_until) // 10**6] *= train.old_weight
        inputs = as_read(inputs, self._manifest.codings, self._codings, self._settings.model.reads_times)
        if inputs.columns:
            bare = (randomness.below(_BARE, randomness.derive_seed(seed, "times"), share.numbers) == 0)[inputs.owners]
            nothing = {name: coding.missing(1) for name, coding in self._codings.items()}
            columns = {name: np.where(bare, nothing.get(name, 0), column) for name, column in inputs.columns.items()}
            inputs = replace(inputs, columns=columns)
        return inputs, targets.values, weights
