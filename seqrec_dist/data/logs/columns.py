"""Finds the user, item and time columns by name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# Names without case or punctuation. An earlier tier wins; two names of one tier are ambiguous.
_USUAL = {
    "user": (
        "userid useridx uid reviewerid customerid visitorid clientid memberid accountid profileid queryid",
        "user customer visitor",
        "username",
        "sessionid session",
    ),
    "item": (
        "itemid itemidx iid movieid productid articleid trackid songid videoid bookid gameid appid businessid "
        "contentid newsid animeid recipeid asin",
        "item product movie itemids parentasin",
        "items sequence history itemidlist itemlist itemseq itemsequence",
    ),
    "time": (
        "timestamp unixreviewtime unixtime unixtimestamp eventtime eventtimestamp datetime ts timems timestampms "
        "timestamps",
        "time createdat occurredat times",
        "date eventdate reviewtime tdat",
    ),
}
_TIME_LIKE = re.compile(
    r"time|(?<!candi)date|stamp|epoch|when|created|[\W_]at$|(^|[\W_])(ts|dt|day|t)($|[\W_])", re.IGNORECASE
)


@dataclass(frozen=True)
class Columns:
    user: str
    item: str
    time: str | None


def plain_name(column: str) -> str:
    """A column's name as it is compared. RecBole's `user_id:token` and a spreadsheet's `User ID` are both `userid`."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", column).casefold())


def candidates(role: str, names: Sequence[str], settings: DataSettings) -> list[str]:
    """The columns that could play this role: one if it is clear."""
    if (given := getattr(settings, role)) is not None:
        return [n for n in names if n == given] or [n for n in names if plain_name(n) == plain_name(given)]
    taken = {plain_name(named) for named in (settings.user, settings.item, settings.time) if named}
    tiers = ([n for n in names if plain_name(n) in set(tier.split()) - taken] for tier in _USUAL[role])
    return next(filter(None, tiers), [])


def choose_columns(
    log: str, names: Sequence[str], dated: Callable[[], Sequence[str]], settings: DataSettings
) -> Columns:
    """The log's user, item and time columns. `dated` finds the columns whose values look like times."""
    listing = f"Its columns are: {', '.join(names)}."

    def the(role: str) -> str:
        found, given = candidates(role, names, settings), getattr(settings, role)
        if len(found) == 1:
            return found[0]
        if found:
            problem = f"has several columns that could be the {role}: {', '.join(found)}"
        else:
            problem = f"has no {role} column" + (f" named {given}" if given else "")
        raise UserError(f"{log} {problem}. {listing} Name one with data.{role}=COLUMN.")

    user, item = the("user"), the("item")
    if user == item:
        raise UserError(f"data.user and data.item both name the column {user}. {listing}")
    if (settings.time or "").casefold() == "none":
        return Columns(user, item, None)
    if settings.time is not None or candidates("time", names, settings):
        return Columns(user, item, the("time"))
    # Falling back to file order beside an unrecognised time column would scramble histories in silence.
    if suspects := [n for n in (*dated(), *filter(_TIME_LIKE.search, names)) if n not in (user, item)]:
        raise UserError(
            f"{log} has no column with a usual name for the time, but {suspects[0]} may be one. {listing} "
            "Name it with data.time=COLUMN, or keep file order with data.time=none."
        )
    return Columns(user, item, None)
