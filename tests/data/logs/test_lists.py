"""Rows that hold several items."""

import pyarrow as pa
import pytest

from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from tests.data.logs.test_forms import read
from tests.support import histories_of


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('user,items\nu,"4,5,6"\nv,9\n', []),
        ("user,items\nu,[ 4  5  6]\nv,[9]\n", []),
        ("user,items\nu,['4' '5' '6']\nv,['9']\n", []),
        ("user,clicked\nu,4|5|6\nv,9\n", ["data.item=clicked"]),
        ("user,item_ids,item_times\nu,6 4 5,30 10 20\nv,9,10\n", []),
        ("user,item_ids,time\nu,6,2024-01-02 10:00\nu,4 5,2024-01-01 10:00\nv,9,2024-01-01 10:00\n", []),
        ("session_id:token\titem_id_list:token_seq\titem_id:token\nu\t4 5\t6\nv\t\t9\n", []),
        ("1\tu\t2024-01-01\t4 5 6\n2\tv\t2024-01-02\t9\n", ["data.user=2", "data.item=4"]),
    ],
    ids=["commas", "numpy", "numpy_text", "bars", "with_times", "baskets", "recbole", "no_header"],
)
def test_lists_in_a_text_cell(tmp_path, text, arguments):
    assert read(tmp_path, text, *arguments) == {"u": ["4", "5", "6"], "v": ["9"]}


def test_titles_are_ids_and_not_lists(tmp_path):
    assert read(tmp_path, 'user,item\nu,Toy Story\nu,"Up, Up"\n') == {"u": ["Toy Story", "Up, Up"]}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ([[5, 6, 0, 0], [7, 8, 9, 5]], [[5, 6], [7, 8, 9, 5]]),
        ([[0, 0, 5, 6], [0, 8, 9, 5]], [[5, 6], [8, 9, 5]]),
        ([[5, 6, 0, 0], [7, 0, 9, 5]], [[5, 6, 0, 0], [7, 0, 9, 5]]),
        ([[5, 0, -1, -1], [0, 8, 9, 5]], [[5, 0], [0, 8, 9, 5]]),
        ([[5, 6, 0], [7, 9, 5]], [[5, 6, 0], [7, 9, 5]]),
    ],
    ids=["right", "left", "zero_is_an_item", "minus_one", "one_zero"],
)
def test_padding_is_no_event(tmp_path, lists, expected):
    dataset = prepare(pa.table({"user": [0, 1], "items": lists}), out=tmp_path)
    assert histories_of(dataset) == dict(enumerate(expected))
    assert dataset.manifest.events + sum(dataset.manifest.dropped.values()) == sum(map(len, lists))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,items\nu,[1 2 3 ... 7 8 9]\n", "cut short"),
        ("user,history\nu,1 2\nu,1 2 3\nu,1 2 3 4\n", "repeat the same history"),
    ],
)
def test_lists_that_are_not_whole_histories_are_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
