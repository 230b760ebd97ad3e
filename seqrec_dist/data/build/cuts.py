"""Turns `data.cut` and `data.valid_cut` into times."""

import re
from decimal import Decimal

from seqrec_dist.data.logs import sql, times
from seqrec_dist.data.logs.events import Events
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_RELATIVE = re.compile(rf"-(\d{{1,12}}(?:\.\d+)?) ?({'|'.join(_SECONDS)}|%)", re.IGNORECASE)


def find_cuts(db: sql.Database, events: Events, settings: DataSettings) -> tuple[int | None, int | None]:
    """The first nanosecond of the validation period and of the test period, where there is one."""
    if settings.cut is None:
        return None, None
    if events.scale is None:
        raise UserError("data.split=time needs times, and this log has none. Name the column with data.time=COLUMN.")
    cut = _cut(db, events, "data.cut", settings.cut)
    if settings.valid_cut is None:
        return None, cut
    valid_cut = _cut(db, events, "data.valid_cut", settings.valid_cut)
    if valid_cut >= cut:
        raise UserError(
            f"data.valid_cut={settings.valid_cut} is {times.show_time(valid_cut)}, and must lie before data.cut, which "
            f"is {times.show_time(cut)}. Both count back from the log's end, as in data.valid_cut=-14d data.cut=-7d."
        )
    return valid_cut, cut


def _cut(db: sql.Database, events: Events, key: str, text: str) -> int:
    assert events.scale is not None
    first, last = sql.one_row(db, "SELECT min(time), max(time) FROM events")
    if not (relative := _RELATIVE.fullmatch(text)):
        readings = times.readings_of_time(db, key, text, events.scale)
    elif relative[2] == "%":
        earlier = max(events.count - max(int(Decimal(relative[1]) * events.count / 100), 1), 0)
        readings = [sql.one_row(db, f"SELECT time FROM events ORDER BY time LIMIT 1 OFFSET {earlier}")[0]]
    else:
        readings = [last - int(Decimal(relative[1]) * _SECONDS[relative[2].lower()] * 10**9)]
    for time in readings:
        if first < time <= last:
            return int(time)
    span = " to ".join(map(times.show_time, (first, last)))
    raise UserError(f"{key}={text} leaves no event on one side. The log runs from {span}.")
