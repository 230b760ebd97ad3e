"""The defaults that are chosen from the log's size. A value that the user gave stands, and the others adapt to it."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from seqrec_dist.config.schema import Settings, values_of
from seqrec_dist.data.dataset import KnownTargets, Manifest, Split
from seqrec_dist.data.repeats import Repeats
from seqrec_dist.data.type_returns import Returns

# Training events per item, from where a log counts as wholly sparse to where it counts as wholly dense.
_SPARSE, _DENSE = 12, 300
_LARGE, _MILLION, _HUGE = 24_000, 1_000_000, 2_000_000  # items
# The most targets in a step, and in a step on a log that would otherwise take thousands of them per epoch.
_STEP_TARGETS, _HUGE_STEP_TARGETS = 6400, 409_600
_NEGATIVES = {"sampled_softmax": 1024, "gbce": 256}
# Above this many negatives, drawing them for each position is too slow.
_MOST_PER_POSITION = 32
_MOST_LANES = 128
_SHORT_EPOCH = 400  # steps
# Users are taken to come back to items if this share of them does, and this share of their targets are repeats.
_REPEATING_USERS, _REPEATS = 0.05, 0.01
_REPEATS_OF_A_TYPE = 0.1
# Ranking this many user-item pairs costs about as much as training on one target.
_PAIRS_PER_TARGET = 5000
# So many pairs take a few seconds, which is never worth a sample.
_CHEAP_PAIRS = 5 * 10**9
_FEWEST_USERS = 1000
# Validation may take this share of the training's time, unless it ranks fewer pairs than take about a second.
_VALIDATION_SHARE, _FREE_PAIRS = 1 / 6, 5 * 10**7
# From this many shared negatives on, it pays to train on the hard ones alone.
_HARD_NEGATIVES, _WORTH_HARD = 32, 1000


def choose_defaults(draft: Settings, decided: Collection[str], manifest: Manifest) -> dict[str, Any]:
    """Values for all that `draft` leaves open. Those of its `decided` keys stand, unless they are null or auto.

    With few events per item, what counts is a wide table, strong dropout, many negatives and a bias for each item.
    With many, it is depth, sharp scores and popular negatives.
    """
    rule = _Rule(draft, decided, manifest)
    max_len = rule.shape_model()
    batch_size = rule.set_steps(max_len)
    rule.pick_negatives()
    rule.plan_validation(max_len, batch_size)
    rule.exclude_seen_items()
    return rule.chosen


class _Rule:
    def __init__(self, draft: Settings, decided: Collection[str], manifest: Manifest) -> None:
        self._draft, self._decided, self._manifest, self._drafted = draft, decided, manifest, values_of(draft)
        self._users, self._items = manifest.users_in("train"), manifest.logged_items
        self._targets = manifest.train_positions
        self._density = _position(manifest.train_events / self._items, _SPARSE, _DENSE)
        self._dense = self._density > 0.5
        self.chosen: dict[str, Any] = {}

    def _choose(self, key: str, value: Any) -> Any:
        """The value that `key` will have, so that later choices can depend on it."""
        if key in self._decided and self._drafted[key] is not None:
            return self._drafted[key]
        return self.chosen.setdefault(key, value)

    def shape_model(self) -> int:
        """Chooses the model's size and score. Returns its `max_len`."""
        model, items, choose = self._draft.model, self._items, self._choose
        # A small catalog gains nothing from a wide table, and a huge one cannot afford it. DT4SR's is twice as wide.
        dim = 128 if self._dense or items > 200_000 else 256
        dim = 64 if items <= 1000 or items > _HUGE or model.name == "dt4sr" else dim
        if model.is_custom:
            choose("model.dim", dim)
        else:
            dim = choose("model.dim", -(-dim // model.heads) * model.heads)
            choose("model.layers", 2 if self._density > 0.25 else 1)
            choose("model.heads", 1 if dim % 2 else 2)
        max_len = choose("model.max_len", 100 if self._dense and self._targets > 50 * self._users else 50)
        # A cosine is at most 1, so scores must be sharper for an item to stand out among very many.
        sharp_enough = max(0.08 * math.log(_LARGE, max(items, _LARGE)) ** 2, 0.045)
        temperature = round(min(0.08 - 0.03 * self._density, sharp_enough), 3)
        if model.name != "dt4sr" and choose("model.temperature", temperature):
            choose("model.item_bias", not self._dense)
        return int(max_len)

    def set_steps(self, max_len: int) -> int:
        """Chooses how much a step takes in and how it learns. Returns the batch size."""
        draft, users, targets, choose = self._draft, self._users, self._targets, self._choose
        sequences = users + targets // max_len if draft.train.windows and targets > max_len * users else users
        length = min(targets / users, max_len)  # no less than the mean number of targets in a sequence
        batch_size = choose("train.batch_size", max(_batch_size(sequences, length), draft.train.lanes or 1))
        choose("train.lanes", min(batch_size, _MOST_LANES))
        # Decay must take many epochs however long they are, or a rare item is forgotten before it is seen again.
        choose("train.weight_decay", float(f"{min(10 * batch_size / sequences, 0.1):.2g}"))
        choose("train.average_epochs", 0.0 if self._items > _HUGE else 4.0)
        # The default model learns a dense log far sooner at a higher rate with less dropout, unless epochs are long.
        as_tuned = (draft.model.name, draft.loss.name) == ("sasrec", "sampled_softmax")
        as_tuned &= {"model.dim", "model.layers"} <= set(self.chosen)
        haste = as_tuned * self._density * min(_SHORT_EPOCH * batch_size / sequences, 1)
        choose("train.lr", round(0.002 + 0.003 * haste, 4))
        # Among very many items, a row with half of its entries dropped no longer tells which item it is.
        crowded = 0.5 - 0.3 * _position(self._items, _LARGE, _MILLION)
        choose("model.dropout", round(min(0.5 - 0.25 * self._density - 0.1 * haste, crowded), 2))
        return int(batch_size)

    def pick_negatives(self) -> None:
        loss, items, dense = self._draft.loss, self._items, self._dense
        many_shared = loss.name == "sampled_softmax" and loss.sampling in ("auto", "shared")
        negatives = self._choose("loss.negatives", 4096 if many_shared and not dense else _NEGATIVES.get(loss.name, 1))
        if loss.sampling == "auto":
            # Among very many items, uniform negatives alone hardly ever hit a likely one.
            mixed = many_shared and "loss.sampling" not in self._decided and items > (1000 if dense else 65_536)
            sampling = "per_position" if negatives <= _MOST_PER_POSITION else "mixed" if mixed else "shared"
            self.chosen["loss.sampling"], loss = sampling, replace(loss, sampling=sampling)
        if loss.has_hard_negatives and min(negatives, items) >= _WORTH_HARD:
            self._choose("loss.hard_negatives", _HARD_NEGATIVES)

    def plan_validation(self, max_len: int, batch_size: int) -> None:
        train, manifest, choose = self._draft.train, self._manifest, self._choose
        trained = self._targets if train.windows else min(self._targets, self._users * max_len)
        if train.max_steps:
            trained = min(trained, train.max_steps * batch_size * min(-(-trained // self._users), max_len))
        sample = choose("eval.max_users", _evaluated_users(manifest, trained))
        if self._draft.eval.protocols[:1] == ["full"]:
            pairs = min(sample or math.inf, manifest.users_in("valid")) * manifest.items
            every = math.ceil(pairs / _PAIRS_PER_TARGET / _VALIDATION_SHARE / max(trained, 1))
            most = min(train.patience // 2, 3) if train.patience else 3
            choose("eval.every_epochs", max(min(every, most), 1) if pairs > _FREE_PAIRS else 1)
            if "train.patience" not in self._decided:
                choose("train.min_gain", 0.01)
        choose("eval.targets", default_targets(manifest))

    def exclude_seen_items(self) -> None:
        returns, settings = self._manifest.returns, self._draft.eval
        final = [name for name, after in returns.items() if not _users_go_on(after)]
        everything = len(final) == len(returns) if len(returns) > 1 else not _users_come_back(self._manifest.repeats)
        by_type = len(returns) > 1 and not everything and settings.exclude_seen is None
        self._choose("eval.exclude_seen", everything and not settings.exclude_types)
        self._choose("eval.exclude_types", final if by_type else [])


def default_targets(manifest: Manifest) -> str:
    """`eval.targets`. Where users are sessions, hardly any has events on both sides of a cut."""
    split: Split = "test" if manifest.users_in("test") else "valid"
    return "each" if 10 * manifest.users_in(split, new_too=False) < manifest.users_in(split) else "first"


def _position(value: float, low: float, high: float) -> float:
    """From 0 at `low` to 1 at `high`, on a log scale."""
    return min(max(math.log(value / low, high / low), 0), 1)


def _users_come_back(repeats: Repeats | None) -> bool:
    """In short sessions only the last events repeat, which are held out. Bots repeat much, but are few."""
    return bool(repeats and repeats.users >= _REPEATING_USERS and max(repeats.targets, repeats.last_events) >= _REPEATS)


def _users_go_on(after: Returns) -> bool:
    """A rare type, such as a purchase among many views, is judged by its own users too."""
    return (after.users >= _REPEATING_USERS and after.targets >= _REPEATS) or after.repeats >= _REPEATS_OF_A_TYPE


def _batch_size(sequences: int, length: float) -> int:
    """A power of two, for at least 64 steps per epoch unless the log is tiny. `length` is in targets."""
    usual = min(max(sequences // 64, 16), 256, _STEP_TARGETS / length)
    huge = min(sequences // 2048, 4096, _HUGE_STEP_TARGETS / length)
    return int(2 ** int(math.log2(max(usual, huge, 1))))


def _evaluated_users(manifest: Manifest, trained_targets: int) -> int | None:
    """The size of a sample whose validation costs about as much as the training before it, or None for all users."""
    affordable = max(max(trained_targets * _PAIRS_PER_TARGET, _CHEAP_PAIRS) // manifest.items, _FEWEST_USERS)
    return affordable if affordable < max(manifest.users_in("valid"), manifest.users_in("test")) else None


def limits_of_update(manifest: Manifest, known: KnownTargets) -> dict[str, int]:
    """When a warm start stops, if its model has trained on the `known` held-out targets and so on most of the log.

    It then needs few epochs, and a handful of new validation targets cannot tell how many.
    """
    users = manifest.users_in("valid")
    new = users - int(np.sum(known.get("valid", 0)))
    if 2 * new >= users:
        return {}
    return {"train.epochs": 1} if new < _FEWEST_USERS else {"train.patience": 2, "eval.every_epochs": 1}
