"""A random log, saved in a random form, encoding and spelling, reads as the same histories."""

import csv
import io
import json
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.logs.test_sources import workbook
from tests.support import histories_of, prepared

ITEMS = ["7", "007", "12", "é", "crème brûlée", "a,b", 'say "hi"', "x;y", "-1", "0", "€5"]
TITLES = ["plain", "tall, wide", '30" shelf', "two\nlines", "", "naïve", "NA"]
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
SPELLINGS = [
    lambda t: [int(t.timestamp())],
    lambda t: [int(t.timestamp()) * 1000],
    lambda t: [t.isoformat()],
    lambda t: [t.strftime("%d.%m.%Y %H:%M")],
    lambda t: [t.strftime("%m/%d/%Y %I:%M %p")],
    lambda t: [int(t.strftime("%Y%m%d%H%M%S"))],
    lambda t: [(t - EPOCH) / timedelta(days=1) + 25569],
    lambda t: [t.strftime("%Y-%m-%d"), t.strftime("%H:%M:%S")],
    lambda t: [int(t.strftime("%Y%m%d")), t.strftime("%I:%M %p")],
]


def save(file, header, rows, rng):
    form, records = (
        rng.choice(["csv", "csv", "csv", "jsonl", "parquet", "xlsx"]),
        [dict(zip(header, r, strict=True)) for r in rows],
    )
    if form == "parquet":
        return pq.write_table(pa.Table.from_pylist(records), file)
    if form == "xlsx":
        return workbook(file, events=[["Export"], header, *rows])
    text = io.StringIO()
    if form == "jsonl":
        text.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    else:
        escapes = rng.choice([{}, {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"}])
        writer = csv.writer(text, delimiter=rng.choice(",;\t|"), lineterminator=rng.choice(["\n", "\r\n"]), **escapes)
        writer.writerows([*rng.choice([[], [["Export"], []]]), header, *rows])
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return file.write_bytes(content)


@pytest.mark.parametrize("seed", range(30))
def test_a_random_log_in_a_random_form(tmp_path, seed):
    rng = random.Random(seed)
    minutes = sorted(rng.sample(range(15 * 1440), 40))
    start = datetime(2024, 3, 13, tzinfo=UTC)
    events = [(str(rng.randrange(5)), rng.choice(ITEMS), start + timedelta(minutes=minute)) for minute in minutes]
    expected = {user: [item for owner, item, _ in events if owner == user] for user, _, _ in events}

    lost = [(rng.choice(["NA", "NULL", ""]), "7", start) for _ in range(rng.randrange(4))]
    events += lost + rng.sample(events, repeats := rng.randrange(3))
    rng.shuffle(events)
    spell, case = rng.choice(SPELLINGS), rng.choice([str, str.upper, str.title])
    header = [case(name) for name in ("user_id", "item_id", "title", *["date", "time"][: len(spell(start))])]
    rows = [
        [user + rng.choice(["", ".0"]) * user.isdigit(), item, rng.choice(TITLES), *spell(t)]
        for user, item, t in events
    ]
    order = rng.sample(range(len(header)), len(header))
    header, *rows = ([row[column] for column in order] for row in [header, *rows])
    save(tmp_path / "log", header, rows, rng)

    dataset = prepared(tmp_path / "log")
    assert histories_of(dataset) == expected
    dropped = {"no user": len(lost), "repeating a user, item and time": repeats}
    assert dataset.manifest.dropped == {reason: count for reason, count in dropped.items() if count}
