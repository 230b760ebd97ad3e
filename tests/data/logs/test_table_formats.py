import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from seqrec_dist.data.logs.source import _starts_like
from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from tests.support import histories_of


@pytest.fixture
def delta(tmp_path):
    for day, items in enumerate(("ab", "cd")):
        rows = pa.table({"user": ["u", "u"], "item": list(items), "time": [2 * day, 2 * day + 1], "shop": ["x", "y"]})
        write_deltalake(tmp_path / "table", rows, mode="append", partition_by=["shop"])
    return tmp_path / "table"


def test_a_delta_table_is_read_as_it_stands_after_each_change(delta, tmp_path):
    def read(*arguments):
        return histories_of(prepare(f"data.path={delta}", *arguments, out=tmp_path / "out"))

    assert read() == {"u": list("abcd")}
    DeltaTable(delta).delete("item = 'b'")
    assert read() == {"u": list("acd")}
    DeltaTable(delta).update({"item": "'z'"}, predicate="item = 'c'")
    assert read("data.filter=shop = x") == {"u": list("az")}
    with pytest.raises(UserError, match="keeps no order of its rows"):
        read("data.time=none")


def test_no_other_path_reads_a_delta_tables_files(delta, tmp_path):
    (tmp_path / "link").symlink_to(delta / "shop=x")
    for path in (delta / "*/*.parquet", delta / "shop=x", next(delta.glob("*/*.parquet")), tmp_path, tmp_path / "link"):
        with pytest.raises(UserError, match=re.escape(f"data.path={delta},")):
            prepare(f"data.path={path}", out=tmp_path.parent / "out")


@pytest.mark.parametrize(("kind", "marker"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/1.commit")])
@pytest.mark.parametrize("path", ["", "data", "data/*/*.parquet", "data/1/part.parquet"])
def test_iceberg_and_hudi_are_refused_by_any_path(tmp_path, kind, marker, path):
    for name in (marker, "data/1/part.parquet"):
        (tmp_path / "table" / name).parent.mkdir(parents=True)
        pq.write_table(pa.table({"user": [1], "item": [2]}), tmp_path / "table" / name)
    with pytest.raises(UserError, match=f"table of {kind}"):
        prepare(f"data.path={tmp_path / 'table' / path}", out=tmp_path / "out")


@pytest.mark.parametrize("pattern", ["*.csv", "*/*.csv", "**/*.csv", "o*", "**/b.csv", "?.csv"])
def test_a_glob_on_an_object_store_matches_what_it_does_on_disk(tmp_path, pattern):
    names = ["a.csv", "old/b.csv", "old/older/c.csv", "new/d.txt"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = set(tmp_path.glob(pattern))
    on_disk = [name for name in names if found & {tmp_path / name, *(tmp_path / name).parents}]
    assert [name for name in names if _starts_like(name.split("/"), pattern.split("/"))] == on_disk
