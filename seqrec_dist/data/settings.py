"""Where the log is and how to read it."""

from dataclasses import asdict, dataclass
from typing import Any

from seqrec_dist.core.options import option


@dataclass(frozen=True)
class DataSettings:
    path: str | None = option(
        None,
        "A raw log (file, folder, glob or URI), a prepared dataset, or a benchmark: ml-1m, ml-20m, steam, "
        "amazon-CATEGORY. Default: a built-in synthetic log.",
        free=True,  # a run knows its data by content, so the log may move
    )
    user: str | None = option(
        None,
        "The user column: its name, a path such as user.id, or without a header its number from 1. "
        "Default: found by name.",
    )
    item: str | None = option(None, "The item column. Default: found by name.")
    time: str | None = option(
        None,
        "The time column, several in order of importance such as [date,position], or none for file order. "
        "Default: found by name and content.",
    )
    keep_null_words: bool = option(
        False, "Whether NA, NULL, None, nan and the like are ids, and not missing values.", before=True
    )
    format: str = option(
        "auto",
        "The log's form. csv has a header and any separator. Without a header, movielens is `user item rating time`, "
        "events is `user item`, and sequences is `user item item ...`.",
        choices=("auto", "parquet", "jsonl", "csv", "movielens", "events", "sequences"),
    )
    time_format: str | None = option(None, "A strptime pattern for dates that are ambiguous, such as %d/%m/%Y.")
    filter: str | None = option(None, "Keeps the rows that meet a condition, such as rating >= 4 or type = purchase.")
    min_events: int = option(1, "k-core: drops users and items with fewer events, until none is left.", at_least=1)
    ties: str = option(
        "auto",
        "Order of a user's events with equal times. auto keeps file order, unless that follows the item ids or runs "
        "newest first.",
        choices=("auto", "file", "reverse", "shuffle"),
    )
    split: str = option(
        "leave_one_out",
        "What is held out: each user's last two events; the events around data.cut; or nothing.",
        choices=("leave_one_out", "time", "none"),
    )
    cut: str | None = option(None, "With data.split=time, the first moment of the test period: a date or a number.")


def reading_settings(settings: DataSettings) -> dict[str, Any]:
    """The settings that, with the log's content, decide the dataset."""
    return {key: value for key, value in asdict(settings).items() if key != "path"}
