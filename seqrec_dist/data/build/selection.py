"""Decides which events a dataset keeps, and in which order equal times stand."""

from dataclasses import dataclass
from pathlib import Path

from seqrec_dist.data.build.cuts import find_cuts
from seqrec_dist.data.dataset import BELOW_CORE
from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.events import Events
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_SAMPLE_EVENTS = 1_000_000


@dataclass(frozen=True)
class Selection:
    """Describes two views like `events`: `known`, which is all before the test period, and `later`, which is that.

    period: SQL for an event's period, 0 to train, 1 to validate and 2 to test. None if users' last events are held out.
    """

    known: int
    later: int
    valid_cut: int | None
    cut: int | None
    period: str | None
    dropped: dict[str, int]


def select_events(db: sql.Database, events: Events, settings: DataSettings, scratch: Path) -> Selection:
    """Decides which events are kept.

    The k-core counts only events before the test period, so that nothing in it decides what trains.
    """
    valid_cut, cut = find_cuts(db, events, settings)
    period = "period" if events.periods and settings.split == "files" else None
    if cut is not None:
        period = f"if(time >= {cut}, 2, {0 if valid_cut is None else f'(time >= {valid_cut})::INT'})"
    db.execute(f"CREATE VIEW earlier AS FROM events WHERE {period or 0} < 2")
    db.execute(f"CREATE VIEW later AS FROM events WHERE {period or 0} = 2")
    earlier = events.count if period is None else sql.one_row(db, "SELECT count(*) FROM earlier")[0]
    known = earlier
    if settings.min_events > 1:
        _define_core(db, settings.min_events, events, scratch)
        (known,) = sql.one_row(db, "SELECT count(*) FROM known")
        if not known:
            raise UserError(f"No event is left after data.min_events={settings.min_events}. Lower it.")
    else:
        db.execute("CREATE VIEW known AS FROM earlier")
    return Selection(known, events.count - earlier, valid_cut, cut, period, {BELOW_CORE: earlier - known})


def _define_core(db: sql.Database, least: int, events: Events, scratch: Path) -> None:
    """Defines `known` as the events whose user and item each keep at least `least` events, repeats aside."""
    moment = ("time, type" if events.attributes.event else "time") if events.own_times else "place"
    file, distinct = scratch / "pairs.parquet", f"SELECT DISTINCT user, item, {moment} FROM earlier"
    db.execute(f"COPY (SELECT user, item FROM ({distinct})) TO {sql.text(file)}")

    def keep(role: str, among: str) -> int:
        rows = f"SELECT {role} FROM read_parquet({sql.paths([file])}) {among} GROUP BY ALL HAVING count(*) >= {least}"
        return int(sql.one_row(db, f"CREATE OR REPLACE TABLE core_{role}s AS {rows}")[0])

    before, items = None, keep("item", "")
    while items != before:
        keep("user", "SEMI JOIN core_items USING (item)")
        before, items = items, keep("item", "SEMI JOIN core_users USING (user)")
    db.execute("CREATE VIEW known AS FROM earlier SEMI JOIN core_users USING (user) SEMI JOIN core_items USING (item)")


def order_of_ties(db: sql.Database, known: int) -> str:
    """What `data.ties=auto` means for this log."""
    return "shuffle" if _ties_follow_item_ids(db, known) else "reverse" if _runs_newest_first(db) else "file"


def _runs_newest_first(db: sql.Database) -> bool:
    """Whether a user's times fall down the file, but for some steps from one of its parts to the next."""
    steps = "SELECT time, lag(time) OVER (PARTITION BY user ORDER BY place) AS before FROM (FROM earlier LIMIT 100000)"
    falls, rises = sql.one_row(
        db, f"SELECT count(*) FILTER (time < before), count(*) FILTER (time > before) FROM ({steps})"
    )
    return bool(falls >= 3 and falls >= 4 * rises)


def _ties_follow_item_ids(db: sql.Database, known: int) -> bool:
    """Whether the file lists a user's simultaneous events by item id, which would give the next item away."""
    # The users with the lowest ids, who together have about a million events.
    some = f"FROM known WHERE place % {-(-known // 100_000)} = 0"
    last = f"SELECT quantile_disc(user, {_SAMPLE_EVENTS / known}) {some}"
    sample = "true" if known <= _SAMPLE_EVENTS else f"user <= ({last})"
    pairs, *ordered = sql.one_row(
        db,
        f"""SELECT count(*), count(*) FILTER (item > before), count(*) FILTER (item < before),
                count(*) FILTER (try_cast(item AS DECIMAL(38, 9)) > try_cast(before AS DECIMAL(38, 9))),
                count(*) FILTER (try_cast(item AS DECIMAL(38, 9)) < try_cast(before AS DECIMAL(38, 9)))
            FROM (
                SELECT item::VARCHAR AS item, lag(item::VARCHAR) OVER (PARTITION BY user, time ORDER BY place) AS before
                FROM known WHERE {sample}
            ) WHERE item != before""",
    )
    # Fewer pairs than this could all rise by chance.
    return bool(pairs >= 8 and max(ordered) >= 0.95 * pairs)
