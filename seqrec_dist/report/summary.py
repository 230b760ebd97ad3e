"""A prepared dataset, and how a run will be evaluated on it, in a few lines."""

from collections.abc import Iterator
from typing import Any

from seqrec_dist.artifacts.saved_model import SavedModel
from seqrec_dist.core import dates
from seqrec_dist.core.event_columns import FEATURE
from seqrec_dist.data.dataset import HELD_OUT, REPEATED, Dataset, KnownTargets, Manifest
from seqrec_dist.evaluation.results import Assessment
from seqrec_dist.evaluation.settings import EvalSettings

_ASKED = {
    "each": "Each held-out target is predicted from all events before it",
    "all": "All of a user's held-out targets are predicted by one list",
}


def describe_dataset(manifest: Manifest) -> str:
    columns = ", ".join(f"{role} = {column or 'file order'}" for role, column in manifest.columns.items())
    lines = [
        f"{manifest.users:,} users, {manifest.items:,} items, {manifest.events:,} events",
        f"Events per user: mean {manifest.events / manifest.users:.1f}, median {manifest.median_length:,}, "
        f"most {manifest.longest:,}",
        f"Columns: {columns}",
        f"{manifest.repeat_share:.1%} of training events repeat an item; "
        f"{manifest.tied_share:.1%} of events share the time of the one before",
    ]
    lines += _describe_events(manifest)
    if (repeats := manifest.repeats) and repeats.users:
        lines.append(f"{repeats.users:.1%} of users return to an item, and {repeats.last_events:.1%} do so last")
    if manifest.ties == "shuffle":
        why = ", since the file sorts them by item id" if manifest.settings["ties"] == "auto" else ""
        lines.append(f"Events with equal times are ordered by a seeded hash{why}")
    if manifest.ties == "reverse":
        why = ", since it runs newest first" if manifest.settings["ties"] == "auto" else ""
        lines.append(f"Events with equal times are taken from the end of the file to its start{why}")
    if manifest.new_targets:
        lines.append(
            f"{manifest.new_targets:,} test targets are items that are new in the test period, and count as misses"
        )
    lines += [f"Dropped {count:,}: {reason}" for reason, count in manifest.dropped.items()]
    return "\n".join([*lines, *(f"Warning: {text}" for text in _signs_of_misreading(manifest))])


def _describe_events(manifest: Manifest) -> Iterator[str]:
    if manifest.types:
        targets = " or ".join(manifest.settings["targets"] or []) or "all but an item's next event under another type"
        yield f"Event types: {', '.join(manifest.types)}. Targets: {targets}"
    for name, coding in manifest.codings.items():
        if name.startswith(FEATURE):
            kind = "numbers" if coding.values is None else f"{len(coding.values):,} categories"
            yield f"Feature {name.removeprefix(FEATURE)}: {kind}"
    if facts := manifest.item_facts:
        read = ", ".join(f"{name} ({kind})" for name, kind in facts.kinds.items()) or "nothing"
        yield f"Catalog: joined on {facts.key}; the model reads {read}"
        yield f"It adds {manifest.items - facts.logged:,} items to the log's, and lacks {facts.missing:,} of those"
    for period, cut in (("validation", manifest.valid_cut), ("test", manifest.cut)):
        if cut is not None:
            yield f"The {period} period starts at {dates.iso_date(cut // 1000)}"


def _signs_of_misreading(manifest: Manifest) -> Iterator[str]:
    user, item, time = (manifest.columns[role] for role in ("user", "item", "time"))
    if manifest.events < 1.1 * manifest.users:
        yield (
            f"nearly every user has one event. If {user} numbers the rows or orders, name the users' column with "
            f"data.user. If {item} holds lists, put them in brackets."
        )
    elif manifest.events < 1.1 * manifest.items and manifest.events >= 100:
        yield f"nearly every item occurs once. If {item} numbers the events, name the items' column with data.item."
    if 2 * manifest.longest > manifest.events >= 20:
        yield (
            f"one user has {manifest.longest / manifest.events:.0%} of the events. If that id in {user} stands for "
            "anonymous visitors, leave it out with data.filter, or name a column of sessions with data.user."
        )
    if (repeats := manifest.dropped.get(REPEATED, 0)) > manifest.events / 10:
        yield (
            f"{repeats / (repeats + manifest.events):.0%} of the rows repeat a user, item and time. If {time} is too "
            "coarse to tell them apart, name a finer column, or several, as in data.time=[date,position]."
        )


def describe_model(saved: SavedModel, role: str = "Model") -> str:
    origin = saved.origin
    events = "all events of its log" if origin.split == "none" else "its log without the held-out events"
    until = "" if origin.train_until is None else f", up to {dates.iso_date(origin.train_until // 1000)}"
    adjusted = f"\nIts scores are adjusted to {saved.adjustment}" if saved.adjusted else ""
    return f"{role}: {saved.folder}\nIt has learned from {events}{until}{adjusted}"


def describe_missing_columns(saved: SavedModel, manifest: Manifest) -> Iterator[str]:
    """What it means for a model that a log has no column of types, which may only have gone unrecognised."""
    if saved.types and not manifest.types:
        excluded = " or ".join(saved.origin.exclude_types)
        effect = f", so no item is excluded after {excluded}" if excluded else ""
        yield f"Warning: the model knows event types, and this log has none{effect}. Name their column with data.event."


def describe_repeats(assessment: Assessment) -> str:
    text = f"{assessment.repeat_share:.1%} of the test targets repeat an item"
    missed = assessment.exclude_seen and assessment.repeat_share
    return f"{text}, and are misses since seen items are excluded" if missed else text


def describe_new_items(assessment: Assessment, metric: str) -> str | None:
    """How a model that reads content does on the items that have no training events."""
    if assessment.new_items is None or assessment.analyses is None:
        return None
    text = f"{assessment.new_items:,} items without training events were candidates"
    if (found := assessment.analyses.by_target_events["model"].get("0")) is None:
        return f"{text}, and none was a target"
    protocol, values = next(iter(found.items()))
    return f"{text}. For {values['users']:,} users one was a target: {protocol} {metric} {values[metric]:.4f}"


def describe_winning_baseline(assessment: Assessment, metric: str) -> str | None:
    """Names the best baseline if the model does not beat it in `metric`, under the first protocol."""
    if not (assessment.test and assessment.baselines):
        return None
    protocol, test = next(iter(assessment.test.items()))
    best, name = max((values[protocol][metric], name) for name, values in assessment.baselines.items())
    if test[metric] > best:
        return None
    verdict = "beats" if best > test[metric] else "is level with"
    return f"The {name} baseline {verdict} the model: test {protocol} {metric} {best:.4f} against {test[metric]:.4f}"


def describe_choice(chosen: dict[str, Any]) -> str:
    return "Chosen from the log's size: " + " ".join(f"{key}={value}" for key, value in chosen.items())


def describe_evaluation(dataset: Dataset, settings: EvalSettings, known: KnownTargets) -> str:
    users = max(dataset.manifest.users_in(split, settings.targets == "each") for split in HELD_OUT)
    if not users:
        return "No user has a held-out event, so there are no metrics and the last weights become the model"
    sample = f"a fixed sample of {settings.max_users:,} of" if users > (settings.max_users or users) else "all"
    text = (
        f"Evaluating on {sample} {users:,} users with held-out events; items a user has seen are {settings.exclusion}"
    )
    if settings.targets in _ASKED:
        text += f"\n{_ASKED[settings.targets]}"
    for split, flags in known.items():
        name = HELD_OUT[split]
        text += f"\nLeaving out {flags.sum():,} of {len(flags):,} {name} targets, which the model may have trained on"
    return text + (f"\nValidating only on targets after {settings.valid_after}" if settings.valid_after else "")
