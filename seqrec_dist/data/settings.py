"""Where the log is and how to read it."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from seqrec_dist.core.options import option

TYPE_WEIGHTS = "data.type_weights."
SPLIT_KEYS = ("data.split", "data.cut", "data.valid_cut", "data.valid_path", "data.test_path")
# Ends the name of a feature whose numbers stand for categories.
CATEGORY = ":category"
PATHS = ("path", "valid_path", "test_path", "items")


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
    event: str | None = option(
        None, "The column of event types, such as view and purchase, or none. Default: found by name.", before="none"
    )
    targets: list[str] | None = option(  # noqa: RUF009
        None,
        "The event types that are predicted. All stay in the history. "
        "Default: every event but one that repeats the item before it under another type.",
    )
    type_weights: dict[str, float] = option(  # noqa: RUF009
        {}, "A target's weight in training by its type, such as data.type_weights.purchase=3. Other types weigh 1."
    )
    weight: str | None = option(None, "A column with each target's weight in training. At 0 an event is no target.")
    event_features: list[str] = option(  # noqa: RUF009
        [],
        "Further columns of an event that the model reads: categories or numbers. NAME:category takes numbers for "
        "categories.",
    )
    items: str | None = option(
        None, "The catalog: a table with a row per item, in any form that a log may have.", free=True
    )
    item_key: str | None = option(None, "The catalog's column of ids. Default: the one that matches the log's items.")
    item_features: list[str] | None = option(  # noqa: RUF009
        None,
        "The catalog's columns that the model reads. Default: its text, categories and vectors, and no numbers.",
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
        "What is held out: each user's last two targets; the events from a time on; nothing; or the files of "
        "data.valid_path and data.test_path, which imply it.",
        choices=("leave_one_out", "time", "none", "files"),
    )
    cut: str | None = option(
        None,
        "With data.split=time, the first moment of the test period: a date, a number, or back from the log's end, "
        "as -7d or -10% of the events.",
    )
    valid_cut: str | None = option(
        None,
        "With data.split=time, the first moment of a validation period, in the forms of data.cut. "
        "Default: each user's last target before data.cut validates.",
    )
    valid_path: str | None = option(None, "Your own validation events, which follow those of data.path.", free=True)
    test_path: str | None = option(None, "Your own test events, which follow all others.", free=True)

    @property
    def paths(self) -> list[str | None]:
        return [getattr(self, key) for key in PATHS]

    def unsplit(self, min_events: int) -> Self:
        """The same reading of a log, with no event held out."""
        return replace(self, split="none", cut=None, valid_cut=None, min_events=min_events)


@dataclass(frozen=True)
class Tables:
    """Tables from Python that stand in for `data.path`, `data.valid_path`, `data.test_path` and `data.items`."""

    log: Any
    valid: Any = None
    test: Any = None
    items: Any = None

    @classmethod
    def of(cls, given: Any) -> "Tables":
        """`given` may also be the log's table alone, or None."""
        return given if isinstance(given, Tables) else cls(given)


def reading_settings(settings: DataSettings) -> dict[str, Any]:
    """The settings that, with the log's content, decide the dataset."""
    return {key: value for key, value in asdict(settings).items() if key not in PATHS}
