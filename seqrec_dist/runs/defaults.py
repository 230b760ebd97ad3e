"""The defaults that are chosen from the log's size. A value that the user gave stands, and the others adapt to it."""

import math
from collections.abc import Collection
from typing import Any

from seqrec_dist.config.schema import Settings, values_of
from seqrec_dist.data.dataset import Manifest
from seqrec_dist.data.repeats import Repeats

# Training events per item, from where a log counts as wholly sparse to where it counts as wholly dense.
_SPARSE, _DENSE = 12, 300
_LARGE, _HUGE = 24_000, 2_000_000  # items
# The most targets in a step, and in a step on a log that would otherwise take thousands of them per epoch.
_STEP_TARGETS, _HUGE_STEP_TARGETS = 6400, 409_600
_NEGATIVES = {"sampled_softmax": 1024, "gbce": 256}
# Above this many negatives, drawing them for each position is too slow.
_MOST_PER_POSITION = 32
_MOST_LANES = 128
_SHORT_EPOCH = 400  # steps
# Users are taken to come back to items if this share of them does, and this share of their targets are repeats.
_REPEATING_USERS, _REPEATS = 0.05, 0.01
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
    model, loss, train, drafted = draft.model, draft.loss, draft.train, values_of(draft)
    users, items, targets = manifest.users_in("train"), manifest.items, manifest.train_events - manifest.users
    density = min(max(math.log(manifest.train_events / items / _SPARSE, _DENSE / _SPARSE), 0), 1)
    dense = density > 0.5
    chosen: dict[str, Any] = {}

    def choose(key: str, value: Any) -> Any:
        """The value that `key` will have, so that later choices can depend on it."""
        if key in decided and drafted[key] is not None:
            return drafted[key]
        return chosen.setdefault(key, value)

    # A small catalog gains nothing from a wide table, and a huge one cannot afford it. DT4SR's is twice as wide.
    dim = 128 if dense or items > 200_000 else 256
    dim = 64 if items <= 1000 or items > _HUGE or model.name == "dt4sr" else dim
    if model.is_custom:
        choose("model.dim", dim)
    else:
        dim = choose("model.dim", -(-dim // model.heads) * model.heads)
        choose("model.layers", 2 if density > 0.25 else 1)
        choose("model.heads", 1 if dim % 2 else 2)
    max_len = choose("model.max_len", 100 if dense and targets > 50 * users else 50)
    # A cosine is at most 1, so scores must be sharper for an item to stand out among very many.
    sharp_enough = max(0.08 * math.log(_LARGE, max(items, _LARGE)) ** 2, 0.045)
    if model.name != "dt4sr" and choose("model.temperature", round(min(0.08 - 0.03 * density, sharp_enough), 3)):
        choose("model.item_bias", not dense)

    sequences = users + targets // max_len if train.windows and targets > max_len * users else users
    length = min(targets / users, max_len)  # no less than the mean number of targets in a sequence
    batch_size = choose("train.batch_size", max(_batch_size(sequences, length), train.lanes or 1))
    choose("train.lanes", min(batch_size, _MOST_LANES))
    # Decay must take many epochs however long they are, or a rare item is forgotten before it is seen again.
    choose("train.weight_decay", float(f"{min(10 * batch_size / sequences, 0.1):.2g}"))
    choose("train.average_epochs", 0.0 if items > _HUGE else 4.0)
    # The default model learns a dense log far sooner at a higher rate with less dropout, unless epochs are long anyway.
    as_tuned = (model.name, loss.name) == ("sasrec", "sampled_softmax") and {"model.dim", "model.layers"} <= set(chosen)
    haste = as_tuned * density * min(_SHORT_EPOCH * batch_size / sequences, 1)
    choose("train.lr", round(0.002 + 0.003 * haste, 4))
    choose("model.dropout", round(0.5 - 0.25 * density - 0.1 * haste, 2))

    many_shared = loss.name == "sampled_softmax" and loss.sampling in ("auto", "shared")
    negatives = choose("loss.negatives", 4096 if many_shared and not dense else _NEGATIVES.get(loss.name, 1))
    if loss.sampling == "auto":
        # Among very many items, uniform negatives alone hardly ever hit a likely one.
        mixed = many_shared and "loss.sampling" not in decided and items > 1000 and (dense or items > 65_536)
        chosen["loss.sampling"] = "per_position" if negatives <= _MOST_PER_POSITION else "mixed" if mixed else "shared"
    shared = chosen.get("loss.sampling", loss.sampling) != "per_position"
    if loss.name == "sampled_softmax" and shared and min(negatives, items) >= _WORTH_HARD:
        choose("loss.hard_negatives", _HARD_NEGATIVES)

    trained = targets if train.windows else min(targets, users * max_len)
    if train.max_steps:
        trained = min(trained, train.max_steps * batch_size * min(-(-trained // users), max_len))
    sample = choose("eval.max_users", _evaluated_users(manifest, trained))
    if draft.eval.protocols[:1] == ["full"]:
        pairs = min(sample or math.inf, manifest.users_in("valid")) * items
        every = math.ceil(pairs / _PAIRS_PER_TARGET / _VALIDATION_SHARE / max(trained, 1)) if pairs > _FREE_PAIRS else 1
        choose("eval.every_epochs", max(min(every, train.patience // 2 if train.patience else every, 3), 1))
        if "train.patience" not in decided:
            choose("train.min_gain", 0.01)
    choose("eval.exclude_seen", not _users_come_back(manifest.repeats))
    return chosen


def _users_come_back(repeats: Repeats | None) -> bool:
    """In short sessions only the last events repeat, which are held out. Bots repeat much, but are few."""
    return bool(repeats and repeats.users >= _REPEATING_USERS and max(repeats.targets, repeats.last_events) >= _REPEATS)


def _batch_size(sequences: int, length: float) -> int:
    """A power of two, for at least 64 steps per epoch unless the log is tiny. `length` is in targets."""
    usual = min(max(sequences // 64, 16), 256, _STEP_TARGETS / length)
    huge = min(sequences // 2048, 4096, _HUGE_STEP_TARGETS / length)
    return int(2 ** int(math.log2(max(usual, huge, 1))))


def _evaluated_users(manifest: Manifest, trained_targets: int) -> int | None:
    """The size of a sample whose validation costs about as much as the training before it, or None for all users."""
    affordable = max(max(trained_targets * _PAIRS_PER_TARGET, _CHEAP_PAIRS) // manifest.items, _FEWEST_USERS)
    return affordable if affordable < max(manifest.users_in("valid"), manifest.users_in("test")) else None
