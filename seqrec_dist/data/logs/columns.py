"""Finds columns by name. A nested field's name is its path, such as `items.item_id`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

# Names without case or punctuation. An earlier tier wins; two users or items of one tier are ambiguous.
_USUAL = {
    "user": (
        "userid useridx uid reviewerid customerid visitorid clientid memberid accountid profileid queryid",
        "user customer visitor",
        "username",
        "sessionid session",
        "userpseudoid anonymousid",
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
    "event": (
        "eventtype eventname behaviortype behaviourtype interactiontype actiontype",
        "event behavior behaviour btag interaction action",
        "type",
    ),
}


@dataclass(frozen=True)
class Columns:
    """The columns that were read. `time` is as in data.time, so it may list several."""

    user: str
    item: str
    time: str | None


def plain_name(column: str) -> str:
    """A column's name as it is compared. RecBole's `user_id:token` and a spreadsheet's `User ID` are both `userid`."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", column).casefold())


def leaf(column: str) -> str:
    """The last name in a path."""
    return column.rpartition(".")[2]


def named(given: str, names: Sequence[str]) -> list[str]:
    """The columns that a user may mean by a name: one if it is clear. Without a header, `column4` is `4`."""
    spellings = (str, plain_name, lambda name: plain_name(leaf(name)), lambda name: f"column{name}")
    wanted = (given, *[plain_name(given)] * 3)
    found = ([n for n in names if spell(n) == name] for spell, name in zip(spellings, wanted, strict=True))
    return next(filter(None, found), [])


def usual(role: str, names: Sequence[str]) -> list[list[str]]:
    """The columns with a usual name for this role, by tier. A nested field's own name counts if no other does."""
    for spell in (plain_name, lambda name: plain_name(leaf(name))):
        tiers = [[name for name in names if spell(name) in tier.split()] for tier in _USUAL[role]]
        if any(tiers):
            return list(filter(None, tiers))
    return []


def candidates(role: str, names: Sequence[str], settings: DataSettings) -> list[str]:
    """The columns that could play this role: one if it is clear."""
    if (given := getattr(settings, role)) is not None:
        return named(given, names)
    taken = {plain_name(name) for name in (settings.user, settings.item, settings.time) if name}
    if "parentasin" in map(plain_name, names):  # the product, where `asin` is its colour or size
        taken.add("asin")
    return next(iter(usual(role, [name for name in names if plain_name(name) not in taken])), [])


def the_column(log: str, role: str, found: Sequence[str], names: Sequence[str], given: str | None) -> str:
    """The one column that was `found` for a role."""
    if len(found) == 1:
        return found[0]
    if found:
        problem = f"has several columns that could be the {role}: {', '.join(found)}"
    elif given and (fields := [name for name in names if name.startswith(f"{given}.")]):
        problem = f"has several fields in {given}, such as {fields[0]}"
    else:
        problem = f"has no {role} column" + (f" named {given}" if given else "")
    raise UserError(f"{log} {problem}. Its columns are: {', '.join(names)}. Name one with data.{role}=COLUMN.")


def item_column(table: str, names: Sequence[str], given: str | None = None) -> str:
    """The column of a table that lists items. `given` is the name of the log's item column, if the user gave one."""
    found = (named(given, names) if given else []) or candidates("item", names, DataSettings())
    if found and (users := usual("user", names)):
        raise UserError(
            f"{table} pairs users ({users[0][0]}) with items, but allow and deny are one list for all users. "
            "Keep only the items."
        )
    found = list(names) if len(names) == 1 else found
    if len(found) != 1:
        raise UserError(f"{table} needs one column named item_id, or an id per line. It has: {', '.join(names)}.")
    return found[0]
