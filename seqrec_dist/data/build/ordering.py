"""Puts one partition's events in order: by the user's hash, then by any period, then by time, then by place."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrec_dist.core.event_columns import TIMES, TYPES
from seqrec_dist.core.ragged import Ints, Ragged, offsets_of
from seqrec_dist.errors import UserError

PERIOD = "period"
MOST_USER_EVENTS = 10_000_000


@dataclass(frozen=True)
class Ordered:
    """The `users`' ids, their `histories`, and how many `repeats` were dropped."""

    users: pa.Array
    histories: Ragged
    repeats: int


def order_events(stream: bytes, drop_repeats: bool) -> Ordered:
    """Orders the events of a `Partition`. `drop_repeats` keeps the first with the same user, item, time and type."""
    events = pa.ipc.open_stream(stream).read_all()
    users, owners = _number_users(events)
    kept = [name for name in events.column_names if name not in ("user", "hash") and not events[name].null_count]
    columns = {name: events[name].to_numpy() for name in kept}
    items, places, times = columns.pop("item"), columns.pop("place"), columns.get(TIMES)
    groups = owners * 3 + columns[PERIOD] if PERIOD in columns else owners
    order = _by_group_and_key(groups, places if times is None else times)
    if times is not None:
        # Only events that share their moment with a neighbour need their places, or can be repeats.
        same = (np.diff(times[order]) == 0) & (np.diff(groups[order]) == 0)
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        moments = np.cumsum(np.append(False, ~same))[tied]
        order[tied] = order[tied][_by_group_and_key(moments, places[order[tied]])]
        if drop_repeats:
            moments = moments << 7 | columns[TYPES][order[tied]] if TYPES in columns else moments
            _, firsts = np.unique(moments << 32 | items[order[tied]].astype(np.uint32), return_index=True)
            order = np.delete(order, np.delete(tied, firsts))
    columns = {name: column[order] for name, column in columns.items()}
    histories = Ragged(items[order], offsets_of(np.bincount(owners[order])), columns)
    return Ordered(users, histories, len(events) - len(order))


def _number_users(events: pa.Table) -> tuple[pa.Array, Ints]:
    """The distinct users in hash order, and each event's index into them."""
    for column in ("hash", "user"):  # hashes are twice as quick to tell apart, unless two users share one
        encoded = pc.dictionary_encode(events[column]).combine_chunks()
        codes, examples = encoded.indices.to_numpy(), np.empty(len(encoded.dictionary), np.int64)
        examples[codes] = np.arange(len(codes))
        users = events["user"].take(examples).combine_chunks()
        if pc.all(pc.equal(users.take(codes), events["user"])).as_py():
            break
    if (counts := np.bincount(codes)).max() > MOST_USER_EVENTS:
        raise UserError(
            f"User {users[counts.argmax()].as_py()} has {counts.max():,} events, and the limit is "
            f"{MOST_USER_EVENTS:,}. If this id stands for anonymous visitors, leave it out with data.filter."
        )
    hashes = events["hash"].take(examples)
    order = pc.sort_indices(pa.table([hashes, users], ["hash", "id"]), [("hash", "ascending"), ("id", "ascending")])
    return users.take(order), np.argsort(order.to_numpy())[codes]


def _by_group_and_key(groups: Ints, keys: Ints) -> Ints:
    """`np.lexsort([keys, groups])` but for the order of equal keys, from two sorts that NumPy does far faster."""
    by_key = np.argsort(keys)
    return by_key[np.sort(groups[by_key] << 32 | np.arange(len(keys))) & 0xFFFFFFFF]
