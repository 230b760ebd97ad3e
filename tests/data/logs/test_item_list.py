"""Allow and deny lists, as files and as Python's collections."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from seqrec_dist.config.given import read_given
from seqrec_dist.core.id_text import id_text
from seqrec_dist.data.catalog import find_ids
from seqrec_dist.data.ids import plain_ids
from seqrec_dist.data.logs.item_list import read_item_list
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError
from tests.data.logs.test_sources import workbook


def listed(value):
    """Which of the items 40 to 49 a setting names."""
    found = find_ids(pa.array(range(40, 50)), read_item_list("deny", str(value), DataSettings()))
    return (40 + np.flatnonzero(found >= 0)).tolist()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "41\r\n45\r\n",
        "41.0\n\n45.0",
        "41,\n45,\n",
        "item_id,why\n41,\n45,\n",
        "Blocked, as of May\n\nITEM ID\n41\n45\n",
        '# note\nwhy;product_id\nold;41.0\n"a;b";45\n',
        ",item_id\n0,41\n1,45\n",
        "[41,\n 45]\n",
        '{"item_id": 41}\n{"item_id": 45.0}\n',
    ],
)
def test_a_file_in_any_usual_form_lists_the_same_items(tmp_path, text, encoding):
    (tmp_path / "list").write_bytes(text.encode(encoding))
    assert listed(tmp_path / "list") == [41, 45]


def test_a_workbook_lists_items_with_or_without_a_header(tmp_path):
    for rows in ([[41], [45]], [["Blocked"], ["item", "why"], [41, "old"], [45]]):
        assert listed(workbook(tmp_path / "list.xlsx", blocked=rows)) == [41, 45]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user_id,item_id\n1,41\n2,45\n", "one list for all users"),
        ("41,old\n45,gone\n", r"needs one column named item_id[\s\S]*'41,old'"),
        ("41\n4.50001E+11\n", "a spreadsheet rounded"),
    ],
)
def test_a_file_that_is_no_list_of_items_is_refused(tmp_path, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(UserError, match=message):
        listed(tmp_path / "list")


@pytest.mark.parametrize(
    "items",
    [
        (41, "45"),
        np.array([41.0, 45.0], np.float32),
        torch.tensor([41, 45]),
        list(torch.tensor([41, 45])),
        pd.Series([41.0, 45.0], index=[7, 8]),
        pd.DataFrame({"why": ["a", "b"], "item_id": [41, 45]}),
        pd.DataFrame([41, 45]),
        pl.DataFrame({"sku": [41, 45]}),
        pa.table({"item": [41, 45]}),
    ],
    ids=lambda items: type(items).__name__,
)
def test_any_collection_lists_the_same_items_for_a_model_and_for_the_verb(items):
    assert list(map(id_text, plain_ids(items))) == ["41", "45"]
    assert listed(read_given([], {"deny": items}).values["deny"]) == [41, 45]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([[41], [45]], "one list for all users"),
        (torch.tensor([[41], [45]]), "one list for all users"),
        (pd.DataFrame({"user": [1], "item": [41]}), "one list for all users"),
        ({"u": [41]}, "Expected a list"),
        (torch.tensor([2.0**24]), "too large to be exact"),
    ],
    ids=["lists", "matrix", "pairs", "mapping", "float32"],
)
def test_what_is_no_list_of_items_is_refused(items, message):
    with pytest.raises(UserError, match=message):
        plain_ids(items)
