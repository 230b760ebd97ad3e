"""Decides which events a dataset keeps, and in which order equal times stand."""

from dataclasses import dataclass
from pathlib import Path

from seqrec_dist.data.dataset import BELOW_CORE
from seqrec_dist.data.logs import sql, times
from seqrec_dist.data.logs.events import Events
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_SAMPLE_EVENTS = 1_000_000


@dataclass(frozen=True)
class Selection:
    """Describes two views like `events`: `known`, which may inform training, and `later`, from the cut on."""

    known: int
    cut: int | None
    dropped: dict[str, int]


def select_events(db: sql.Database, events: Events, settings: DataSettings, scratch: Path) -> Selection:
    """Decides which events are kept.

    The k-core counts only events before the cut, so that nothing after it decides what trains.
    """
    cut = _cut(db, events, settings.cut) if settings.cut else None
    db.execute(f"CREATE VIEW earlier AS FROM events WHERE {'true' if cut is None else f'time < {cut}'}")
    earlier = events.count if cut is None else sql.one_row(db, "SELECT count(*) FROM earlier")[0]
    known = earlier
    if settings.min_events > 1:
        _define_core(db, settings.min_events, events.own_times, scratch)
        (known,) = sql.one_row(db, "SELECT count(*) FROM known")
        if not known:
            raise UserError(f"No event is left after data.min_events={settings.min_events}. Lower it.")
    else:
        db.execute("CREATE VIEW known AS FROM earlier")
    wanted = "false" if cut is None else f"time >= {cut} AND user IN (SELECT user FROM known)"
    db.execute(f"CREATE VIEW later AS FROM events WHERE {wanted}")
    dropped = {
        BELOW_CORE: earlier - known,
        "after data.cut, of a user with no history": events.count
        - earlier
        - sql.one_row(db, "SELECT count(*) FROM later")[0],
    }
    return Selection(known, cut, dropped)


def _cut(db: sql.Database, events: Events, cut: str) -> int:
    if events.scale is None:
        raise UserError("data.split=time needs times, and this log has none. Name the column with data.time=COLUMN.")
    first, last = sql.one_row(db, "SELECT min(time), max(time) FROM events")
    for time in times.readings_of_time(db, cut, events.scale):
        if first < time <= last:
            return time
    span = " to ".join(map(times.show_time, (first, last)))
    raise UserError(f"data.cut={cut} leaves no event on one side. The log runs from {span}.")


def _define_core(db: sql.Database, least: int, own_times: bool, scratch: Path) -> None:
    """Defines `known` as the events whose user and item each keep at least `least` events, repeats aside."""
    file, distinct = (
        scratch / "pairs.parquet",
        f"SELECT DISTINCT user, item, {'time' if own_times else 'place'} FROM earlier",
    )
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
