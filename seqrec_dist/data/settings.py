"""Where the log is and how to read it."""

from dataclasses import dataclass

from seqrec_dist.options import option


@dataclass
class DataSettings:
    path: str | None = option(
        None,
        "A raw log (file, folder, glob or URI) or a prepared dataset. Default: a built-in synthetic log.",
        free=True,  # a run knows its data by content, so the log may move
    )
    user: str | None = option(None, "The user column. Default: found by its name.")
    item: str | None = option(None, "The item column. Default: found by its name.")
    time: str | None = option(None, "The time column, or none for file order. Default: found by its name.")
    format: str = option(
        "auto",
        "The log's form: csv has a header; events is `user item` per line; sequences is `user item item ...`.",
        choices=("auto", "csv", "parquet", "events", "sequences"),
    )
    time_format: str | None = option(None, "A strptime pattern for dates that are ambiguous, such as %d/%m/%Y.")
    ties: str = option(
        "auto",
        "Order of a user's events with equal times. auto keeps file order unless it follows the item ids.",
        choices=("auto", "file", "shuffle"),
    )
    split: str = option("leave_one_out", "Which events are held out.", choices=("leave_one_out",))
