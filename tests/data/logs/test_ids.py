"""The one rule for ids, in logs and wherever ids meet."""

import numpy as np
import pyarrow as pa
import pytest

from seqrec_dist.core.id_text import id_text
from seqrec_dist.data.catalog import find_ids
from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from tests.data.logs.test_forms import read
from tests.support import histories_of, prepared

SPELLINGS = {"12": "12", "12.0": "12", "12.00": "12", "-3.0": "-3", "0.0": "0", "1.50": "1.50", "007": "007"}
SPELLINGS |= {"007.0": "007.0", "v1.0": "v1.0", "1e5": "1e5", "1234567890.1700000000": "1234567890.1700000000"}


def test_logs_catalogs_and_python_spell_an_id_alike(tmp_path):
    given, expected = list(SPELLINGS), list(SPELLINGS.values())
    assert read(tmp_path, "user,item\n" + "".join(f"u,{item}\n" for item in given)) == {"u": expected}
    assert list(map(id_text, given)) == expected
    assert find_ids(pa.array(given), pa.array(expected)).tolist() == list(map(expected.index, expected))


@pytest.mark.parametrize("stored", [["7.0", "1000000000000000.0"], [7.0, 1e15], [7, 10**15]], ids=str)
@pytest.mark.parametrize("new", [["1000000000000000", "007", "7"], [10**15, 8, 7]], ids=str)
def test_ids_that_were_stored_as_floats_match_a_new_logs(stored, new):
    assert find_ids(pa.array(new), pa.array(stored)).tolist() == [1, -1, 0]


def test_words_for_a_missing_value_are_missing_unless_they_are_meant(tmp_path):
    words = ["NA", "NULL", "\\N", "nan", "None", "#N/A", "null"]
    (tmp_path / "log.csv").write_text("user,item\n" + "u,nano\n" * 20 + "".join(f"u,{word}\n" for word in words))
    assert prepared(tmp_path / "log.csv").manifest.dropped == {"no item": 7}
    assert histories_of(prepared(tmp_path / "log.csv", "data.keep_null_words=true"))["u"][20:] == words


def test_a_log_of_mostly_unknown_users_is_refused_with_advice_that_works(tmp_path):
    text = "session,user,item\ns,NA,a\ns,NA,b\nt,NA,c\nv,9,d\n"
    with pytest.raises(UserError, match=r"3 have no user.*data\.user=session.*data\.filter='user is not null'"):
        read(tmp_path, text)
    assert read(tmp_path, text, "data.user=session") == {"s": ["a", "b"], "t": ["c"], "v": ["d"]}
    assert read(tmp_path, text, "data.filter=user is not null") == {"9": ["d"]}


def test_whole_floats_become_whole_numbers(tmp_path):
    frame = pa.table({"user": [1.0, 1.0, 1.0, np.nan], "item": [2.0**53 - 1, 0.0, 5.0, 5.0]})
    ((user, items),) = histories_of(prepare(frame, out=tmp_path)).items()
    assert repr((user, items)) == f"(1, [{2**53 - 1}, 0, 5])"


@pytest.mark.parametrize(
    "items",
    [[1.0, 2.0**53], pa.array([1, 2**24], pa.float32()), ["1", "1.2345678901234568e+18"], ["1", "9007199254740994.0"]],
    ids=["double", "float32", "exponent", "decimals"],
)
def test_floats_too_large_to_be_exact_are_refused(tmp_path, items):
    with pytest.raises(UserError, match="too large to be exact"):
        prepare(pa.table({"user": [1, 1], "item": items}), out=tmp_path)


def test_a_products_variants_count_as_the_product(tmp_path):
    assert read(tmp_path, "user_id,asin,parent_asin\nu,red,shirt\nu,blue,cap\n") == {"u": ["shirt", "cap"]}
