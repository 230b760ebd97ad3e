import gzip
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrec_dist.data.build import builder
from seqrec_dist.data.dataset import Reader
from seqrec_dist.data.logs import sql
from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from tests.support import histories_of, item_ids, prepared, stored_users, write_log


def test_leave_one_out_holds_out_two_events_of_users_who_have_three(tmp_path):
    dataset = prepared(write_log(tmp_path / "log.csv", [[1], [1, 2], [1, 2, 3], [2, 1, 4, 5]]))
    splits = {row["user_id"]: row["train_events"] for row in stored_users(dataset)}
    assert splits == {"u0": 1, "u1": 2, "u2": 1, "u3": 2}
    assert [dataset.manifest.users_in(split) for split in ("train", "valid", "test")] == [2, 2, 2]
    counts = dict(zip(item_ids(dataset), dataset.catalog.train_counts(), strict=True))
    assert counts == {"i1": 4, "i2": 2, "i3": 0, "i4": 0, "i5": 0}
    manifest = (dataset.folder / "manifest.json").read_json()
    assert [manifest[key] for key in ("format_version", "users", "items", "events")] == [2, 4, 5, 10]


def test_ids_that_share_a_hash_stay_apart(tmp_path, monkeypatch):
    log = write_log(tmp_path / "log.csv", [[1, 2, 3], [3, 1, 20, 4], [4, 20, 2]])
    expected, connect = histories_of(prepared(log)), sql.duckdb.connect

    def with_a_poor_hash(**options):
        db = connect(**options)
        db.execute("CREATE MACRO hash(x) AS length(x)::UBIGINT")
        return db

    monkeypatch.setattr(sql.duckdb, "connect", with_a_poor_hash)
    assert histories_of(prepared(log)) == expected


def test_shuffled_events_in_many_partitions_equal_a_plain_sort(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    users, items, times = random.integers(0, 200, 3000), random.integers(0, 90, 3000), random.permutation(3000)
    pq.write_table(pa.table({"user": users, "item": items, "time": times}), tmp_path / "log.parquet")
    expected = {}
    for _, user, item in sorted(zip(times.tolist(), users.tolist(), items.tolist(), strict=True)):
        expected.setdefault(user, []).append(item)
    whole = prepared(tmp_path / "log.parquet")
    monkeypatch.setattr(builder, "PARTITION_EVENTS", 400)
    split = prepared(tmp_path / "log.parquet")
    assert len(split.manifest.parts) > 7
    assert histories_of(whole) == histories_of(split) == expected
    assert split.catalog.train_counts().tolist() == whole.catalog.train_counts().tolist()


def test_repeats_at_one_time_are_dropped_and_later_returns_are_kept(tmp_path):
    (tmp_path / "log.csv").write_text("user,item,time\na,x,1\na,y,1\na,x,1\na,x,2\n")
    dataset = prepared(tmp_path / "log.csv")
    assert histories_of(dataset) == {"a": ["x", "y", "x"]}
    assert dataset.manifest.dropped == {"repeating a user, item and time": 1}
    assert histories_of(prepared(tmp_path / "log.csv", "data.time=none")) == {"a": ["x", "y", "x", "x"]}


@pytest.mark.parametrize(
    ("order", "shuffled"),
    [
        (sorted, True),
        (lambda items: sorted(items, key=str), True),
        (lambda items: sorted(items)[::-1], True),
        (list, False),
    ],
    ids=["by_number", "by_text", "falling", "unsorted"],
)
def test_equal_times_keep_file_order_unless_it_follows_item_ids(tmp_path, order, shuffled):
    random = np.random.default_rng(0)
    written = {f"u{user}": list(map(str, order(random.choice(300, 6, replace=False).tolist()))) for user in range(30)}
    log = tmp_path / "log.csv"
    log.write_text("user,item,time\n" + "".join(f"{u},{i},5\n" for u, items in written.items() for i in items))
    found = histories_of(prepared(log))
    assert sum(found[user] == written[user] for user in written) in ((0, 1) if shuffled else (30,))
    assert found == histories_of(prepared(log, f"data.ties={'shuffle' if shuffled else 'file'}"))
    assert histories_of(prepared(log, "data.ties=file")) == written


def test_a_longer_log_keeps_the_shuffled_order_of_earlier_ties(tmp_path):
    rows = "user,item,time\n" + "".join(f"u,{item},5\n" for item in range(30))
    (tmp_path / "old.csv").write_text(rows)
    (tmp_path / "new.csv").write_text(rows.replace("\n", "\nv,new,1\nv,newer,2\nu,newest,6\n", 1))
    old, new = (histories_of(prepared(tmp_path / name))["u"] for name in ("old.csv", "new.csv"))
    assert new == [*old, "newest"]
    assert old != sorted(old, key=int)


def test_a_dataset_is_reused_only_for_the_same_content_and_settings(tmp_path, capsys):
    log = write_log(tmp_path / "log.csv", [[1, 2, 3]])
    arguments = [f"data.path={log}", f"out={tmp_path / 'out'}"]

    def rebuilds(*extra):
        prepare(*arguments, *extra)
        return "Reading" in capsys.readouterr().out

    assert [rebuilds(), rebuilds(), rebuilds("data.ties=file"), rebuilds()] == [True, False, True, True]
    stat = log.stat()
    write_log(log, [[1, 2, 4]])
    os.utime(log, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert histories_of(prepare(*arguments)) == {"u0": ["i1", "i2", "i4"]}
    assert len(list((tmp_path / "out").iterdir())) == 2, "the earlier build is gone"


def test_a_failed_build_leaves_the_earlier_dataset_whole(tmp_path):
    log = write_log(tmp_path / "log.csv", [[1, 2, 3]])
    dataset = prepare(f"data.path={log}", f"out={tmp_path / 'out'}")
    with pytest.raises(UserError):
        prepare(f"data.path={log}", f"out={tmp_path / 'out'}", "data.item=nothing")
    assert histories_of(dataset.open(dataset.folder)) == {"u0": ["i1", "i2", "i3"]}


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_of_the_users_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match=r"not a prepared dataset|did not write"):
        prepare(f"out={tmp_path}")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, '{"mine": 1}')]


def test_a_damaged_file_is_named(small_log):
    dataset = prepared(small_log)
    file = Path((dataset.folder / dataset.manifest.parts_of("train")[-1].file).path)
    first_page = pq.read_metadata(file).row_group(0).column(1).data_page_offset
    content = bytearray(file.read_bytes())
    content[first_page + 100] ^= 1
    file.write_bytes(content)
    reader = Reader(dataset, "train")
    with pytest.raises(UserError, match=f"{file.name} is damaged"):
        reader.take(np.arange(len(reader)))


def test_a_folder_or_glob_is_read_in_natural_order_without_side_files(tmp_path):
    folder = tmp_path / "it's [here]"
    folder.mkdir()
    (folder / "day-10.csv").write_text("item,user\nc,a\n")
    (folder / "day-2.csv.gz").write_bytes(gzip.compress(b"user,item\na,b\n"))
    (folder / "_SUCCESS").write_text("")
    assert histories_of(prepared(folder)) == {"a": ["b", "c"]}
    assert histories_of(prepare(f"data.path={tmp_path}/it*/day-*", f"out={tmp_path}/out")) == {"a": ["b", "c"]}


@pytest.mark.parametrize(
    ("users", "items", "times", "warning"),
    [
        (range(200), [1, 2] * 100, range(200), "nearly every user has one event"),
        ([1, 2] * 100, range(200), range(200), "nearly every item occurs once"),
        ([0] * 150 + [1, 2] * 25, [1, 2] * 100, range(200), "one user has 75% of the events"),
        ([1, 2, 3, 4] * 50, [1] * 200, [n // 8 for n in range(200)], "50% of the rows repeat"),
        ([1, 2] * 100, [1, 2, 3, 4] * 50, range(200), None),
    ],
)
def test_a_log_that_looks_misread_gets_a_warning_with_the_likely_cause(tmp_path, capsys, users, items, times, warning):
    prepare(pa.table({"user": list(users), "item": list(items), "time": list(times)}), out=tmp_path)
    said = capsys.readouterr().out
    assert f"Warning: {warning}" in said if warning else "Warning" not in said
