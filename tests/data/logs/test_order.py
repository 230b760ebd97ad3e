"""Which columns order a user's events, and what their values mean."""

import re
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from tests.data.logs.test_forms import read
from tests.support import histories_of, prepared, stored_users

IN_ORDER = {"u": ["a", "b", "c"]}


def log(**columns):
    """One user's events b, c and a, with these further columns."""
    rows = zip("bca", *columns.values(), strict=True)
    return f"user;item;{';'.join(columns)}\n" + "".join(f"u;{';'.join(map(str, row))}\n" for row in rows)


DAYS = ["2024-05-14", "2024-05-14", "2024-05-13"]
MOMENTS = ["2024-05-14 08:00", "2024-05-14 21:30", "2024-05-13 23:00"]
CLEAR = {
    "date_and_clock": log(date=DAYS, time=["08:00:00", "21:30:00", "23:00:00"]),
    "digits_and_clock": log(date=[20240514, 20240514, 20240513], hour=["8:00 AM", "9:30 PM", "11:00 PM"]),
    "clock_and_an_unusual_date": log(day=DAYS, time=["8:00", "21:30", "23:00"]),
    "the_finer_of_two": log(timestamp=DAYS, created_at=MOMENTS),
    "a_duration_named_time": log(time=[5, 60, 900], date=MOMENTS),
    "a_duration_beside_days": log(date=DAYS, dwell_time=[9, 1, 5]),
    "an_items_own_date": log(timestamp=MOMENTS, release_date=["1999-01-01", "1980-01-01", "2020-01-01"]),
    "a_rank_beside_exact_times": log(timestamp=MOMENTS, position=[3, 1, 2]),
    "serial_days_with_a_decimal_comma": log(date=["45426,33", "45426,9", "45425"]),
    "a_users_own_date": log(date=["2024-05-14", "2024-05-15", "2024-05-13"], created_at=[MOMENTS[0]] * 3)
    + "".join(f"v{n};x;2024-05-14;2020-01-01 10:0{n}\n" for n in range(5)),
    "an_empty_column": log(timestamp=["", "", ""], date=MOMENTS),
}


@pytest.mark.parametrize("case", CLEAR)
def test_a_clear_order_is_found_by_content(tmp_path, case):
    assert read(tmp_path, CLEAR[case])["u"] == IN_ORDER["u"]


UNCLEAR = {
    "day_and_offset": (log(date=DAYS, timeframe=[7, 9, 8]), "data.time=[date,timeframe]"),
    "day_and_an_unusual_time": (log(date=DAYS, clicked_at=MOMENTS), "data.time=clicked_at"),
    "two_that_disagree": (log(timestamp=MOMENTS[::-1], created_at=MOMENTS), "data.time=created_at"),
    "a_number_and_an_unusual_date": (log(time=[5, 60, 900], seen_on=MOMENTS), "data.time=seen_on"),
    "a_date_in_parts": (log(year=[2024, 2024, 2023], month=[1, 2, 9], day=[9, 1, 5]), "[year,month,day]"),
    "day_or_month_first": (
        log(date=["03/02/2024", "03/02/2024", "02/02/2024"], time=["8:00", "21:30", "23:00"]),
        "data.time_format='%d/%m/%Y'",
    ),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_an_unclear_order_is_asked_about_and_the_answer_works(tmp_path, case):
    text, answer = UNCLEAR[case]
    with pytest.raises(UserError, match=re.escape(answer)):
        read(tmp_path, text)
    assert read(tmp_path, text, answer if "=" in answer else f"data.time={answer}") == IN_ORDER


def test_steps_are_asked_about_only_if_the_file_does_not_follow_them(tmp_path):
    assert read(tmp_path, log(step=[1, 2, 3])) == {"u": ["b", "c", "a"]}
    with pytest.raises(UserError, match="step may be one"):
        read(tmp_path, log(step=[2, 3, 1]))


def test_a_products_own_date_is_not_taken_for_the_events(tmp_path):
    with pytest.raises(UserError, match=r"product\.created_at may be one"):
        read(tmp_path, '{"user": "u", "product": {"id": 1, "created_at": "2020-01-01"}}')


def test_a_named_column_is_taken_but_a_clock_keeps_its_date(tmp_path):
    assert read(tmp_path, CLEAR["a_duration_named_time"], "data.time=time") == {"u": ["b", "c", "a"]}
    assert read(tmp_path, CLEAR["date_and_clock"], "data.time=time", "data.time_format=%H:%M:%S") == IN_ORDER


def test_events_that_differ_in_a_further_column_are_no_repeats(tmp_path):
    frame = pa.table({"user": ["u"] * 4, "item": list("abaa"), "day": [1] * 4, "n": [3, 2, 1, 3]})
    dataset = prepare(frame, data={"time": ["day", "n"]}, out=tmp_path)
    assert histories_of(dataset) == {"u": ["a", "b", "a"]}
    assert dataset.manifest.dropped == {"repeating a user, item and time": 1}


def test_a_file_that_runs_newest_first_does_so_within_a_day_too(tmp_path):
    text = "user,item,date\n" + "".join(f"u,{item},2024-05-{20 - n // 2}\n" for n, item in enumerate("xkmzbqcw"))
    assert read(tmp_path, text) == {"u": list("wcqbzmkx")}
    assert read(tmp_path, text, "data.ties=file") == {"u": list("cwbqmzxk")}


MAY = [datetime(2024, 5, day, tzinfo=UTC) for day in (1, 2, 3)]
SECONDS = [int(day.timestamp()) for day in MAY]
SPELLED = {
    "digits": ([20240501, 20240502, 20240503], 99991231),
    "serial_days": ([45413, 45414, 45415], 0),
    "seconds": (SECONDS, 253402300799),
    "milliseconds": ([1000 * second for second in SECONDS], -1),
    "text": ([day.isoformat() for day in MAY], "9999-12-31"),
    "dates": (MAY, datetime(1, 1, 1, tzinfo=UTC)),
    "zoned_nanoseconds": (list(pd.to_datetime(MAY).tz_convert("Asia/Tokyo")), pd.Timestamp(0, tz="Asia/Tokyo")),
}


@pytest.mark.parametrize("case", SPELLED)
def test_times_keep_their_dates_beside_a_placeholder_and_are_filtered_by_date(tmp_path, case):
    days, placeholder = SPELLED[case]
    dates = pa.array([*days, placeholder], pa.timestamp("ns", "Asia/Tokyo") if case == "zoned_nanoseconds" else None)
    frame = pa.table({"user": ["u"] * 4, "item": list("abcd"), "date": dates})
    dataset = prepare(frame, out=tmp_path)
    assert [time // 10**9 for time in stored_users(dataset)[0]["times"]] == SECONDS
    assert dataset.manifest.dropped == {"no time": 1}
    assert histories_of(prepare(frame, "data.filter=date >= 2024-05-02", out=tmp_path)) == {"u": ["b", "c"]}


@pytest.mark.parametrize("cut", ["2024-05-14", "20240514"])
def test_dates_in_digits_are_cut_by_a_date_or_by_digits(tmp_path, cut):
    (tmp_path / "log.csv").write_text(log(date=[20240514, 20240515, 20240513]))
    dataset = prepared(tmp_path / "log.csv", "data.split=time", f"data.cut={cut}")
    assert dataset.manifest.cut == datetime(2024, 5, 14, tzinfo=UTC).timestamp() * 10**9


def test_zero_is_a_time_where_the_others_count_from_it(tmp_path):
    for times in ([5, 900, 0], [4 * 10**8, 9 * 10**8, 0]):
        assert read(tmp_path, log(time=times)) == IN_ORDER


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (pa.array(map(float, SECONDS), pa.float32()), "float32"),
        (["1.7145216e+09", "1.714608e+09", "1.7146944e+09"], "float32"),
        ([0, SECONDS[0] * 1000, SECONDS[1]], "mixes units"),
    ],
)
def test_times_that_lost_their_order_are_refused(tmp_path, times, message):
    with pytest.raises(UserError, match=message):
        prepare(pa.table({"user": ["u"] * 3, "item": list("abc"), "time": times}), out=tmp_path)


def test_files_may_hold_a_time_as_numbers_or_as_dates(tmp_path):
    (tmp_path / "log").mkdir()
    for name, item, time in (("1", "b", SECONDS[1] * 1000), ("2", "a", MAY[0]), ("3", "c", float(SECONDS[2]))):
        pq.write_table(pa.table({"user": ["u"], "item": [item], "time": [time]}), tmp_path / "log" / name)
    assert histories_of(prepared(tmp_path / "log")) == IN_ORDER
