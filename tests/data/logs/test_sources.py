"""Logs that are not one CSV file."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from seqrec_dist.train import train
from tests.data.logs.test_forms import EVENTS, EXPECTED, read, table
from tests.support import TINY, histories_of, prepared

COLUMNS = dict(zip(("user", "item", "time"), map(list, zip(*EVENTS, strict=True)), strict=True))
RECORDS = [{"user": user, "item": item, "time": time.isoformat()} for user, item, time in EVENTS]


def zipped(content, *names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names or ["log.csv"]:
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("GZ", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", zipped),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_and_cut_off_ones_refused(tmp_path, suffix, compress):
    file, content = tmp_path / f"log.csv.{suffix}", compress(table().encode())
    file.write_bytes(content)
    assert histories_of(prepared(file)) == EXPECTED
    file.write_bytes(content[:-12])
    with pytest.raises(UserError, match=f"Cannot read {file.name}"):
        prepared(file)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(map(json.dumps, RECORDS)),
        "\ufeff\n" + "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS),
        "\n".join(
            json.dumps(record | ({"style": {"a": [1]}} if i else {"tags": []})) for i, record in enumerate(RECORDS)
        ),
        json.dumps(RECORDS, indent=2),
        "\n".join(map(repr, RECORDS)),
        table("\t", header=("user_id:token", "item_id:token", "timestamp:float")),
        table() + table().partition("\n")[0],
        """user,items\n007,"['0', 'b', '-1']"\n7,"['b', 'é']"\n""",
    ],
    ids=["jsonl", "bom", "optional_fields", "array", "literals", "recbole", "header_twice", "lists_in_csv"],
)
def test_other_text_forms_give_the_same_histories(tmp_path, text):
    assert read(tmp_path, text, name="log") == EXPECTED


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([0, 2**64 - 1], [0, 2**64 - 1]),
        ([-(2**63), 5], [-(2**63), 5]),
        ([-1, 2**64 - 1], ["-1", str(2**64 - 1)]),
        ([7] * 30_000 + ["007"], ["7"] * 30_000 + ["007"]),
        (["2024-01-01", "2024-1-2"], ["2024-01-01", "2024-1-2"]),
        (["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"], ["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"]),
    ],
    ids=["unsigned", "negative", "both", "late_text", "like_dates", "like_uuids"],
)
def test_json_ids_come_back_as_they_went_in(tmp_path, ids, expected):
    assert read(tmp_path, "\n".join(json.dumps({"user": "a", "item": item}) for item in ids)) == {"a": expected}


def test_python_literals_are_never_run(tmp_path):
    with pytest.raises(UserError, match="Line 2 of log is not a plain Python literal"):
        read(tmp_path, f"{{'user': 1, 'item': 2}}\n{{'user': open({str(tmp_path / 'ran')!r}, 'w')}}", name="log")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("separator", ["::", "\t"])
def test_movielens_ratings_need_no_header(tmp_path, separator):
    text = "1 20 5 978300760\n2 20 3 978300000\n1 30 3.5 978300100\n".replace(" ", separator)
    assert read(tmp_path, text) == {"1": ["30", "20"], "2": ["20"]}
    assert read(tmp_path, text, "data.filter=rating > 3") == {"1": ["30", "20"]}


def test_columns_without_a_header_are_named_by_number(tmp_path):
    text = "x,1,5,978300760\ny,1,3,978300100\n"
    assert read(tmp_path, text, "data.user=2", "data.item=1", "data.time=4") == {"1": ["y", "x"]}
    quoted = text.replace(",5,", ',"5, or 6",')
    assert read(tmp_path, quoted, "data.user=2", "data.item=1", "data.time=4") == {"1": ["y", "x"]}
    with pytest.raises(UserError, match="4 may be one"):
        read(tmp_path, text, "data.user=2", "data.item=1")


def test_a_spark_folder_is_read_with_its_hive_columns_and_without_its_side_files(tmp_path):
    folder = tmp_path / "item=elsewhere" / "log"
    columns = {name: [*values, None if name == "user" else values[0]] for name, values in COLUMNS.items()}
    pq.write_to_dataset(pa.table(columns), folder, ["user"], use_deprecated_int96_timestamps=True)
    for name in ("_SUCCESS", "_common_metadata", "user=7/.part-0.parquet.crc", "README.md"):
        (folder / name).write_text("side")
    dataset = prepared(folder)
    assert (histories_of(dataset), dataset.manifest.dropped) == (EXPECTED, {"no user": 1})


def npy(values, save=np.save):
    save(buffer := io.BytesIO(), **{"arr": np.array(values)})
    return buffer.getvalue()


@pytest.mark.parametrize(
    "columns",
    [
        {"item_ids": [[5, 3, 5], [], [9]]},
        {"item_id": [[5, 5, 3], None, [9]], "timestamp": [[1, 3, 2], None, [1]]},
        {"items": [[5, 3, 5], [], [9]], "time": [7, 7, 7]},
        {"events": [[{"item": 3, "ts": 2}, {"item": 5, "ts": 1}, {"item": 5, "ts": 3}], [], [{"item": 9, "ts": 1}]]},
        {"items": [npy([5, 3, 5]), None, npy([9], np.savez_compressed)]},
    ],
    ids=["items", "items_and_times", "one_time_per_row", "records", "petastorm_arrays"],
)
def test_a_row_per_user_with_lists(tmp_path, columns):
    pq.write_table(pa.table({"user": ["a", "b", "c"]} | columns), tmp_path / "log.parquet")
    assert histories_of(prepared(tmp_path / "log.parquet")) == {"a": [5, 3, 5], "c": [9]}


def test_lists_are_filtered_together_and_must_be_equally_long(tmp_path):
    frame = pa.table({"user": [1], "items": [[5, 6, 7]], "ratings": [[5, 1, 4]], "stars": [[1]]})
    assert histories_of(prepare(frame, "data.filter=ratings >= 4", out=tmp_path)) == {1: [5, 7]}
    with pytest.raises(UserError, match="items and stars differ in length"):
        prepare(frame, "data.filter=stars >= 4", out=tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tags.csv", b"user_id,item_id,tag\n1,2,a\n", "different columns"),
        ("users.csv", b"user_id,timestamp\n1,2\n", "users.csv lacks the column item_id"),
        ("more.jsonl", b'{"user": 1}', "different forms"),
        ("all.zip", zipped("x", "a.csv", "b.csv"), r"holds 2 files \(a.csv, b.csv\)"),
    ],
    ids=["columns", "no_item", "forms", "zip"],
)
def test_a_folder_that_may_not_be_one_log_is_refused(tmp_path, name, content, message):
    (tmp_path / "log" / name).parent.mkdir(parents=True)
    (tmp_path / "log/ratings.csv").write_text(table())
    (tmp_path / "log" / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        prepared(tmp_path / "log")


@pytest.mark.parametrize(
    "names", [("train.csv", "valid.csv", "test.csv"), ("z/train/0.csv", "a_val.csv", "TEST-1.csv")], ids=str
)
def test_a_users_own_splits_are_read_in_order_whatever_else_their_columns(tmp_path, names):
    for name, text in zip(names, ("user,item\nu,a\n", "Item,User\nb,u\n", "user,item,negs\nu,c,x\n"), strict=True):
        (tmp_path / "latest" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "latest" / name).write_text(text)
    assert histories_of(prepared(tmp_path / "latest")) == {"u": ["a", "b", "c"]}


def workbook(file, **sheets):
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yy hh:mm", "remove_timezone": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows, 2):
                sheet.write_row(number, 1, row)
    return file


def test_a_workbook_is_read_from_its_sheet_with_users_and_items(tmp_path):
    events, items = [["Export"], [], ["User", "Item", "Time"], *EVENTS], [["item", "title"], ["b", "Box"]]
    assert histories_of(prepared(workbook(tmp_path / "a.xlsx", items=items, events=events, empty=[]))) == EXPECTED
    with pytest.raises(UserError, match=r"several sheets \(raw, clean\)"):
        prepared(workbook(tmp_path / "b.xlsx", raw=events, clean=events))
    with pytest.raises(UserError, match="a spreadsheet rounded"):
        prepared(workbook(tmp_path / "c.xlsx", events=[["user", "item"], [1, 1234567890123456789]]))


NESTED = [
    {"who": {"id": "u"}, "ts": 2, "cart": [{"sku": "b", "price": {"net": 9}}, {"sku": "c", "price": {"net": 1}}]},
    {"who": {"id": "u"}, "ts": 3, "cart": []},
    {"who": {"id": "u"}, "ts": 1, "cart": [{"sku": "a", "price": {"net": 5}}]},
]


@pytest.mark.parametrize("form", ["json", "parquet"])
def test_nested_fields_are_named_by_their_paths(tmp_path, form):
    (tmp_path / "json").write_text(json.dumps(NESTED))
    pq.write_table(pa.Table.from_pylist(NESTED), tmp_path / "parquet")
    dataset = prepared(tmp_path / form, "data.user=who.id", "data.item=cart.sku", "data.filter=cart.price.net > 2")
    assert histories_of(dataset) == {"u": ["a", "b"]}
    assert dataset.manifest.dropped == {"an empty list": 1, "not meeting data.filter": 1}
    with pytest.raises(UserError, match=r"several fields in who, such as who\.id"):
        prepared(tmp_path / form, "data.user=who", "data.item=cart.sku")


@pytest.mark.parametrize(
    "frame",
    [
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).astype({"item": "category"}).set_index("user"),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).with_columns(pl.col("item").cast(pl.Categorical)),
    ],
    ids=["arrow", "pandas", "pandas_index_and_categories", "polars", "polars_categories"],
)
def test_tables_in_memory(tmp_path, frame):
    assert histories_of(prepare(frame, out=tmp_path)) == EXPECTED


def test_a_run_on_a_table_resumes_from_its_config_and_refuses_another_table(small_log, tmp_path):
    frame = pd.read_csv(small_log).astype({"item": "category"})
    train(frame, *TINY, run={"dir": tmp_path})
    assert train(tmp_path / "config.yaml", "train.epochs=3").dir == str(tmp_path)
    with pytest.raises(UserError, match="other content"):
        train(frame.assign(item=frame["item"].cat.rename_categories(str.upper)), *TINY, run={"dir": tmp_path})
