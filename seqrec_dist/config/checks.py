"""What settings must satisfy together, and which of them a model or a loss would ignore."""

import re
from collections.abc import Collection, Iterator, Sequence

from seqrec_dist.config.given import Given
from seqrec_dist.config.schema import Settings, compose, entry_of, values_of
from seqrec_dist.core import dates
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError
from seqrec_dist.evaluation.settings import EvalSettings, sampled_negatives

_MOST_SAMPLED = 100_000
_OF_THE_PAPERS_BLOCK = ("model.feed_forward", "model.gated", "model.projection", "model.residual")


def check(settings: Settings, undecided: Collection[str] = ()) -> None:
    """Refuses settings that do not fit together. `undecided` are keys that the log has yet to give a value."""
    model, loss, train, cluster = settings.model, settings.loss, settings.train, settings.cluster
    _check_data(settings.data)
    if model.dim % model.heads and not model.is_custom and not {"model.dim", "model.heads"} & set(undecided):
        raise UserError(f"model.heads={model.heads} does not divide model.dim={model.dim}. Change one of them.")
    if loss.calibration > 1:
        raise UserError(f"loss.calibration={loss.calibration} is not valid: it must be from 0 to 1.")
    if train.lanes and train.lanes > train.batch_size and "train.batch_size" not in undecided:
        raise UserError(f"train.lanes={train.lanes} exceeds train.batch_size={train.batch_size}. Lower it.")
    if train.compile and (train.zero_stage == 3 or loss.whole_catalog):
        raise UserError(
            "train.compile takes neither train.zero_stage=3 nor loss.name=softmax, whose steps hold collectives."
        )
    if train.compile and (model.is_custom or loss.is_custom):
        raise UserError("train.compile takes no encoder or loss of your own, since those need not trace as one graph.")
    if cluster.workers and cluster.min_workers and cluster.min_workers > cluster.workers:
        raise UserError(f"cluster.min_workers={cluster.min_workers} exceeds cluster.workers={cluster.workers}.")
    dates.check("train.old_until", train.old_until)
    _check_evaluation(settings.eval)


def _check_data(data: DataSettings) -> None:
    if data.split == "time" and data.cut is None:
        raise UserError("data.split=time needs data.cut, such as data.cut=2024-06-01.")
    for key, cut in (("data.cut", data.cut), ("data.valid_cut", data.valid_cut)):
        if data.split != "time" and cut is not None:
            raise UserError(f"{key} has an effect only with data.split=time. Set both or neither.")
    if (data.valid_path or data.test_path) and data.split in ("time", "none"):
        raise UserError(
            f"data.valid_path and data.test_path are a split of their own. Leave data.split={data.split} out."
        )
    if data.targets == []:
        raise UserError("data.targets is empty. Name an event type, or leave it out.")
    for name, weight in data.type_weights.items():
        if not 0 <= weight < 1e30:
            raise UserError(f"data.type_weights.{name}={weight} is not valid: it must be a number from 0 on.")


def _check_evaluation(settings: EvalSettings) -> None:
    if not settings.protocols:
        raise UserError("eval.protocols is empty. Give at least one, such as [full,sampled100].")
    for protocol in settings.protocols:
        if not re.fullmatch(r"full|(sampled|popular)[1-9]\d*", protocol) or sampled_negatives(protocol) > _MOST_SAMPLED:
            raise UserError(
                f"eval.protocols has {protocol}. Use full, or sampledN or popularN with N up to {_MOST_SAMPLED}, "
                "such as sampled100."
            )
    if not (metric := re.fullmatch(r"mrr|(hr|ndcg|(recall|precision|map))@[1-9]\d*", settings.metric)):
        raise UserError(f"eval.metric={settings.metric} is not a metric. Use hr@K, ndcg@K or mrr.")
    if metric[2] and settings.targets != "all":
        raise UserError(f"eval.metric={settings.metric} needs eval.targets=all. For one target, recall@K is hr@K.")
    if settings.exclude_seen and settings.exclude_types:
        raise UserError("eval.exclude_types has no effect while eval.exclude_seen is true. Set that to false.")
    dates.check("eval.valid_after", settings.valid_after)


def ignored_keys(settings: Settings) -> dict[str, str]:
    """The keys that differ from their defaults and have no effect, each with the setting that is the reason."""
    unread = dict(unread_keys(settings))
    changed = (key for key, value in values_of(settings).items() if value != entry_of(key).default)
    return {key: unread[entry_of(key).key] for key in changed if entry_of(key).key in unread}


def unread_keys(settings: Settings) -> Iterator[tuple[str, str]]:
    """The keys that this model and loss do not read, each with the setting that is the reason."""
    model, loss = settings.model, settings.loss
    by_model = ["model.layers", "model.heads"] if model.is_custom else ["model.options"]
    if model.is_custom or model.name == "hstu":
        by_model += _OF_THE_PAPERS_BLOCK
    if model.name == "dt4sr":  # a temperature of 0 is none, which is true of it
        by_model += ["model.item_bias", "model.temperature"] if model.temperature else ["model.item_bias"]
    elif not model.temperature:
        yield "model.item_bias", "model.temperature=0"
    yield from ((key, f"model.name={model.name}") for key in by_model)

    by_loss = ["loss.negatives", "loss.sampling"] if loss.whole_catalog else []
    by_loss += [] if loss.name == "sampled_softmax" else ["loss.logq", "loss.hard_negatives"]
    by_loss += [] if loss.name == "gbce" else ["loss.calibration"]
    yield from ((key, f"loss.name={loss.name}") for key in by_loss)
    if loss.name == "sampled_softmax" and (settings.train.compile or not loss.has_hard_negatives):
        yield "loss.hard_negatives", "train.compile=true" if settings.train.compile else "loss.sampling=per_position"


def refuse_ignored(given: Given, variants: Sequence[Settings]) -> None:
    """Refuses a value that the user stated and that every one of `variants`, a run or a search's trials, ignores.

    A recipe answers only for its own model and loss, so that an argument can put others in their place.
    """
    ignored = [ignored_keys(settings) for settings in variants]
    for key, reason in ignored[0].items():
        if key not in given.stated or not all(key in others for others in ignored):
            continue
        if key in given.arguments or key in ignored_keys(compose(given.recipe.values)):
            for_encoder = variants[0].model.is_custom and reason.startswith("model.name")
            advice = "Your encoder's own settings go in model.options." if for_encoder else "Leave it out."
            raise UserError(f"{key}={given.values[key]} has no effect with {reason}. {advice}")
