"""Reads a log that its user has split: the training events, and those for validation and test in files of their own."""

from dataclasses import replace
from pathlib import Path

from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.events import Events, read_events
from seqrec_dist.data.logs.source import OwnSplit
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# A later period's places start this much higher.
_PLACES = 2**44


def read_own_split(
    db: sql.Database, split: OwnSplit, settings: DataSettings, scratch: Path, known_item: str | None
) -> Events:
    """Defines the view `events` as `read_events` does, with each event's `period`: 0 trains, 1 validates, 2 tests."""
    found, queries = {}, []
    for period, source in split.periods.items():
        (folder := scratch / f"period-{period}").mkdir()
        with sql.connect(folder) as own:
            found[period] = read_events(own, source, settings, folder, known_item)
            own.execute(f"COPY events TO {sql.text(folder / 'clean.parquet')} ({sql.SCRATCH})")
        _refuse_other_columns(split.name, found[0], source.name, found[period])
        rows = f"read_parquet({sql.paths([folder / 'clean.parquet'])})"
        queries.append(f"SELECT * REPLACE (place + {period * _PLACES} AS place), {period} AS period FROM {rows}")
    db.execute(f"CREATE VIEW periods AS {' UNION ALL BY NAME '.join(queries)}")

    events = found[0]
    if events.own_times:  # held-out files often repeat the history before their targets
        same = "user, item, time" + (", type" if events.attributes.event else "")
        db.execute(f"CREATE TABLE events AS FROM periods QUALIFY period = min(period) OVER (PARTITION BY {same})")
    else:
        _refuse_repeated_histories(db)
        db.execute("CREATE VIEW events AS FROM periods")
    (count,) = sql.one_row(db, "SELECT count(*) FROM events")
    dropped = {"repeating an event of an earlier file": sum(each.count for each in found.values()) - count}
    for each in found.values():
        dropped |= {reason: dropped.get(reason, 0) + rows for reason, rows in each.dropped.items()}
    return replace(events, count=count, dropped=dropped, periods=tuple(found))


def _refuse_other_columns(log: str, events: Events, other_log: str, other: Events) -> None:
    for what, ours, theirs in (
        ("times", events.columns.time, other.columns.time),
        ("event types", events.attributes.event, other.attributes.event),
    ):
        if bool(ours) != bool(theirs):
            having, lacking = (log, other_log) if ours else (other_log, log)
            raise UserError(
                f"{having} has {what} in {ours or theirs}, and {lacking} has none. Give all files the same columns, "
                f"or set data.{'time' if what == 'times' else 'event'}=none."
            )


def _refuse_repeated_histories(db: sql.Database) -> None:
    """Without times, a history that a held-out file repeats could not be told from its targets."""
    firsts = "SELECT user, period, arg_min(item, place) AS item, count(*) AS n FROM periods GROUP BY ALL"
    pairs = f"FROM ({firsts}) a JOIN ({firsts}) b ON a.user = b.user AND a.period = 0 AND b.period > 0"
    share = f"SELECT avg((a.item = b.item AND b.n > a.n)::INT) AS share {pairs} GROUP BY b.period"
    if sql.one_row(db, f"SELECT max(share) > 0.9 FROM ({share})")[0]:
        raise UserError(
            "A held-out file starts each user with their training events again, which would count as targets. "
            "Keep only the held-out events in it, or give all files a column of times."
        )
