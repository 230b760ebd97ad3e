import gzip
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrec_dist.data.logs import unpack
from seqrec_dist.errors import UserError
from tests.support import histories_of, prepared

EVENTS = [
    ("007", "b", datetime(2024, 1, 15, 9, 5, tzinfo=UTC)),
    ("7", "é", datetime(2024, 2, 1, 0, 0, tzinfo=UTC)),
    ("007", "0", datetime(2023, 12, 2, 23, 59, tzinfo=UTC)),
    ("007", "-1", datetime(2024, 1, 15, 13, 0, tzinfo=UTC)),
    ("7", "b", datetime(2024, 1, 2, 8, 0, tzinfo=UTC)),
]
EXPECTED = {"007": ["0", "b", "-1"], "7": ["b", "é"]}


def table(separator=",", header=("user_id", "item_id", "timestamp"), time=lambda t: int(t.timestamp()), field="{}"):
    rows = [header, *((user, item, time(moment)) for user, item, moment in EVENTS)]
    return "".join(separator.join(field.format(value) for value in row) + "\n" for row in rows)


def read(tmp_path, text, *arguments, name="log.csv"):
    content = text.encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    before = (tmp_path / name).read_bytes()
    histories = histories_of(prepared(tmp_path / name, *arguments))
    assert (tmp_path / name).read_bytes() == before
    return histories


SAVED_WAYS = {
    "plain": table(),
    "semicolons": table(";"),
    "tabs": table("\t"),
    "pipes": table("|"),
    "spaces": table(" "),
    "padded": table(", "),
    "quoted": table(field='"{}"'),
    "quoted_and_padded": table(", ", field='"{}"'),
    "bom": "\ufeff" + table(),
    "crlf": table().replace("\n", "\r\n"),
    "mixed_line_ends": table().replace("\n", "\r\n", 2),
    "lines_of_spaces": table().replace("\n", "\n  \n"),
    "quoted_line_break": table().replace("\n", ',"a\nb"\n'),
    "rows_end_in_a_separator": table().replace("\n", ",\n").replace(",\n", "\n", 1),
    "header_ends_in_a_separator": table().replace("\n", ",\n", 1),
    "sparks_escapes": table().replace("\n", ',"a \\"b\\", c"\n'),
    "a_quoted_word": table("\t").replace("\n", '\t"Big" box\n'),
    "stray_quotes": table("\t").replace("\n", "\t{}\n").format("note", "x", '"cut off', "x", '30"', "x"),
    "prose_over_lines": table().replace("\n", ',"a\nb, c, d, e"\n'),
    "no_last_newline": table().rstrip(),
    "title": "User and item report, 2024\n\n" + table(),
    "title_with_a_stray_quote": '"Big export\n' + table().replace("b,", '"b",'),
    "title_over_two_lines": '"Big\nexport"\n' + table(),
    "padded_title": "Export,,\n,,\n" + table(),
    "empty_lines": "\n" + table().replace("\n", "\n\n"),
    "empty_rows": table().replace("\n", "\n,,\n"),
    "empty_last_column": table().replace("\n", ",\n"),
    "upper_case": table(header=("USER_ID", "Item ID", "TimeStamp")),
    "amazon": table(header=("reviewerID", "asin", "unixReviewTime")),
    "milliseconds": table(time=lambda t: int(t.timestamp()) * 1000),
    "fractions": table(time=lambda t: t.timestamp() + 0.5),
    "iso": table(time=datetime.isoformat),
    **{
        spelling: table(";", time=lambda t, spelling=spelling: t.strftime(spelling))
        for spelling in (
            "%Y-%m-%d %H:%M",
            "%Y/%m/%d %H:%M:%S",
            "%d/%m/%Y %H:%M",
            "%m/%d/%Y %I:%M %p",
            "%d.%m.%Y %H:%M:%S",
            "%d %b %Y %H:%M",
            "%B %d, %Y %H:%M",
            "%Y%m%d%H%M%S",
            "%Y%m%d%H%M",
            "%a %b %d %H:%M:%S +0000 %Y",
            "%d/%b/%Y:%H:%M:%S +0100",
            "%Y-%m-%d %H:%M:%S PDT",
        )
    },
}


@pytest.mark.parametrize("way", SAVED_WAYS)
def test_a_table_saved_in_any_usual_way_gives_the_same_histories(tmp_path, way):
    assert read(tmp_path, SAVED_WAYS[way]) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_other_encodings_give_the_same_ids(tmp_path, encoding):
    (tmp_path / "log.csv").write_bytes(table().replace("\n", "\r\n").encode(encoding))
    assert histories_of(prepared(tmp_path / "log.csv")) == EXPECTED


def test_an_encoding_shows_however_late_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "_BLOCK", 1000)
    (tmp_path / "log.csv").write_bytes(("user,item\n" + "1,2\n" * 30_000 + "2,crème brûlée\n").encode("cp1252"))
    assert histories_of(prepared(tmp_path / "log.csv"))["2"] == ["crème brûlée"]


def test_named_columns_may_have_any_name(tmp_path):
    text = table(header=("who; drop", "it's {x}", "007"))
    assert (
        read(tmp_path, text, "data.user=who; drop", "data.item=it's {x}", "data.time=007", name="a.csv.gz") == EXPECTED
    )


def test_parquet_keeps_the_ids_types(tmp_path):
    columns = {
        "user": pa.array([2**64 - 1] * 3, pa.uint64()),
        "item": [0, -(2**63), 5],
        "ts": [t for _, _, t in EVENTS[:3]],
    }
    pq.write_table(pa.table(columns), tmp_path / "log")
    assert histories_of(prepared(tmp_path / "log")) == {2**64 - 1: [5, 0, -(2**63)]}


@pytest.mark.parametrize("name", ["log.txt", "log.txt.gz"])
@pytest.mark.parametrize("text", ["1 9\n2 3\n1 07\n1 9\n", "1\t9\r\n\r\n2\t3\r\n1\t07\r\n1\t9", "1 9 07 9 \n\n2  3\n"])
def test_headerless_events_and_sequences_keep_file_order(tmp_path, name, text):
    assert read(tmp_path, text, name=name) == {"1": ["9", "07", "9"], "2": ["3"]}


def test_an_unclear_form_is_read_once_it_is_named(tmp_path):
    assert read(tmp_path, "1 5 6\n2 7 8\n", "data.format=sequences") == {"1": ["5", "6"], "2": ["7", "8"]}
    assert read(tmp_path, "1 5\n2 7\n", "data.format=events") == {"1": ["5"], "2": ["7"]}


def test_rows_that_lack_a_field_are_counted(tmp_path):
    rows = "".join(f"a,x,{time}\n" for time in range(20))
    (tmp_path / "log.csv").write_text(f"user,item,time\n{rows},x,1\na,,1\na,,2\na,x,NA\n")
    manifest = prepared(tmp_path / "log.csv").manifest
    assert (manifest.events, manifest.dropped) == (20, {"no user": 1, "no item": 2, "no time": 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("user,item\n", "no events"),
        ("user,sku,time\n1,2,3\n", r"no item column\. Its columns are: user, sku, time\. Name one with data\.item"),
        ("who\twhat\n1\t2\n1\t3\n", "no user column"),
        ("user_id,customer_id,item\n1,2,3\n", "several columns that could be the user: user_id, customer_id"),
        ("user,item,bought\n1,2,2024-01-01\n", r"bought may be one.*data\.time=none"),
        ("1 5 6\n2 7 8\n", r"data\.format"),
        ("1 5\n2 7\n", r"data\.format"),
        ("1 5 100\n1 7 101\n", r"data\.time=N\. It starts:\s+'1 5 100'\s+'1 7 101'"),
        ("user,item,time\n1,2,01/02/2024\n1,3,03/01/2024\n", r"day first or month first.*data\.time_format"),
        ("user,item,time\n1,2,100\n1,2,101\n1,3,soon\n", "'soon' in column time"),
        ("user,item,time\n1,2,1700000000\n1,3,1600000000000\n", "mixes units of time"),
        ("user,item,time\n1,2.34567E+11,1\n", "a spreadsheet rounded"),
        ("user,item,time\n1,2,\n1,3,\n1,4,5\n", "2 have no time"),
        (
            "user,item,time\n1,2,3\n1,2,4\n1,a,b,5\n",
            "Line 4 of log.csv has more fields than the 3 of its header: '1,a,b,5'",
        ),
        ('user,item,note\n1,2,"a, b"\n1,3,"cut\n1,4,x\n1,5,30"\n', "a stray quote joins several rows"),
        (
            '{"user": 1, "item": 2}\n{"user": 1, "item"\n{"user": 2}\n',
            "not a valid JSON record at or just before line 3",
        ),
        ('{"user": 1, "item": 2}\n{"User": 1, "item": 3}\n', "Some records have user and others User"),
        ('{"user": 1, "item": 2, "x": ' + "[" * 40 + "]" * 40 + "}", "nested more than 32 deep"),
        ('# export\n{"user": 1, "item": 2}\n', "other lines before its JSON"),
        ('user,item\n1,"{""id"": 2}"\n', "holds lists or records"),
        ("\0\1\2", "neither Parquet, text nor"),
    ],
)
def test_what_is_unclear_or_broken_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


def test_a_time_format_settles_ambiguous_dates(tmp_path):
    text = "user,item,time\n1,a,01/02/2024\n1,b,03/01/2024\n"
    assert read(tmp_path, text, "data.time_format=%d/%m/%Y") == {"1": ["b", "a"]}
    assert read(tmp_path, text, "data.time_format=%m/%d/%Y") == {"1": ["a", "b"]}


@pytest.mark.parametrize("end", ["", ",", ", {", ', {"user": 1, "it'])
def test_a_json_array_that_is_cut_short_is_refused(tmp_path, end):
    (tmp_path / "log.json").write_text('[{"user": 1, "item": 2}, {"user": 1, "item": 3}' + end)
    with pytest.raises(UserError, match="cut short"):
        prepared(tmp_path / "log.json")
