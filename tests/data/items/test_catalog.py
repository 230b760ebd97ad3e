import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqrec_dist.data.items.encoding import ContentEncoder
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from seqrec_dist.runs.data import find_data
from tests.support import item_ids

LOG = pd.DataFrame({"user": [1, 1, 1, 2, 2, 2], "item": [1, 2, 3, 3, 4, 9]})
ITEMS = pd.DataFrame(
    {
        "row": range(8),
        "product_id": range(1, 9),
        "code": [f"B00{n}X" for n in range(8)],
        "Title": ["Red lip gloss", "red LIP balm", "Blue soap", "blue shampoo", None, "lip pen", "dog soap", "dog"],
        "brand": ["a b", "a b", "c", "c", "NA", "c", "a b", "c"],
        "tags": ["x|y", "y", "x|z", "z", "", "x", "y", "z"],
        "price": [1.5, 2, 3, 4, 5, 6, 7, 8],
        "added": "2024-01-02",
        "in_stock": True,
        "image": [f"https://shop.example/{n}.jpg" for n in range(8)],
    }
)
KINDS = {"Title": "text", "brand": "category", "tags": "categories"}


def vectors_by_id(dataset):
    return dict(
        zip(map(str, item_ids(dataset)), dataset.item_files.vectors(range(dataset.manifest.items)), strict=True)
    )


def likeness(table, kinds):
    encoder = ContentEncoder.fit(table := pa.table(table), kinds, 512)
    vectors = np.concatenate(list(encoder.encode(table))).astype(np.float32)
    return vectors @ vectors.T


def test_columns_are_understood_and_ids_numbers_and_states_are_left_out(tmp_path, capsys):
    dataset = prepare(LOG, data={"items": ITEMS}, out=tmp_path)
    facts = dataset.manifest.item_facts
    assert (facts.key, facts.title, facts.kinds) == ("product_id", "Title", KINDS)
    assert "reads Title (text), brand (category), tags (categories)" in capsys.readouterr().out
    assert (sorted(item_ids(dataset)[:5]), item_ids(dataset)[5:]) == ([1, 2, 3, 4, 9], [5, 6, 7, 8])
    assert (facts.missing, vectors_by_id(dataset)["9"].any()) == (1, False)


@pytest.mark.parametrize("form", ["csv", "semicolons and a title", "jsonl", "parquet", "xlsx", "repeated rows"])
def test_any_form_of_the_table_gives_the_same_content(tmp_path, form):
    file, listed = tmp_path / f"items.{form.split()[0]}", ITEMS.assign(tags=ITEMS.tags.str.split("|"))
    {
        "csv": lambda: ITEMS.assign(product_id=ITEMS.product_id * 1.0).to_csv(file, index=False),
        "semicolons and a title": lambda: file.write_text("Our products\n\n" + ITEMS.to_csv(sep=";", index=False)),
        "jsonl": lambda: listed.to_json(file, orient="records", lines=True),
        "parquet": lambda: listed[::-1].to_parquet(file, index=False),
        "xlsx": lambda: ITEMS.to_excel(file, index=False, engine="xlsxwriter"),
        "repeated rows": lambda: pd.concat([ITEMS, ITEMS[:3]]).to_csv(file, index=False),
    }[form]()
    expected = prepare(LOG, data={"items": ITEMS}, out=tmp_path / "expected")
    got = prepare(LOG, f"data.items={file}", out=tmp_path / "got")
    assert got.manifest.item_facts.kinds == KINDS
    np.testing.assert_equal(vectors_by_id(got), vectors_by_id(expected))


@pytest.mark.parametrize(
    ("items", "argument", "message"),
    [
        (ITEMS[["code", "Title"]], "data.min_events=1", "No column of table has the item ids"),
        (pd.concat([ITEMS, ITEMS[:1].assign(price=0)]), "data.min_events=1", "rows that differ for the item 1"),
        (ITEMS, "data.item_features=[colour]", "no column named colour"),
        (ITEMS, "data.item_features=[product_id]", "An id is never a feature"),
        (ITEMS.assign(price=["1"] * 7 + ["free"]), "data.item_features=[price]", "numbers, but also 'free'"),
        (ITEMS.assign(v=[[0.5] * (4 + n % 2) for n in range(8)]), "data.min_events=1", "vectors of 4 and of 5"),
    ],
)
def test_mistakes_are_refused_by_name(tmp_path, items, argument, message):
    with pytest.raises(UserError, match=message):
        prepare(LOG, argument, data={"items": items}, out=tmp_path)


@given(st.lists(st.sets(st.integers(0, 30), min_size=1, max_size=8), min_size=3, max_size=12))
def test_inner_products_are_near_the_cosines_of_tf_idf(titles):
    counts = np.array([[word in title for word in range(31)] for title in titles], float)
    weights = counts * np.log(len(titles) / counts.sum(0).clip(1)) * (counts.sum(0) > 1)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True).clip(1e-12)
    found = likeness({"title": [", ".join(f"Wörd{word}" for word in title) for title in titles]}, {"title": "text"})
    np.testing.assert_allclose(found, weights @ weights.T, atol=0.27)


@pytest.mark.parametrize(
    "titles",
    [
        ["红色口红", "红色口红套装", "蓝色洗发水", "洗发水大瓶"],
        ["赤いリップ", "リップケア", "青のシャンプー", "シャンプー詰替"],
        ["ลิปสติกแดง", "ลิปสติกชมพู", "ผงซักฟอก", "ผงซักฟอกใหญ่"],
        ["Красная помада", "ПОМАДА матовая", "синий шампунь", "шампунь детский"],
    ],
)
def test_text_in_any_script_finds_its_like(tmp_path, titles):
    items = pd.DataFrame({"item": range(1, 5), "name": titles})
    vectors = vectors_by_id(prepare(LOG, data={"items": items}, out=tmp_path))
    first, its_like, other, _ = (vectors[str(item)].astype(float) for item in range(1, 5))
    assert first @ its_like > 0.7 > 0.3 > first @ other


@pytest.mark.parametrize("spell", [list, str, lambda vector: " ".join(map(str, vector))])
def test_given_vectors_keep_their_angles(tmp_path, spell):
    given = np.random.default_rng(0).normal(size=(8, 20))
    items = pd.DataFrame({"item": range(1, 9), "embedding": [spell(vector) for vector in (given + 5).tolist()]})
    vectors = vectors_by_id(prepare(LOG, data={"items": items}, out=tmp_path))
    found, given = np.array([vectors[str(item)] for item in range(1, 9)], float), given - given.mean(0)
    given /= np.linalg.norm(given, axis=1, keepdims=True)
    np.testing.assert_allclose(found @ found.T, given @ given.T, atol=0.2)


def test_a_named_number_makes_items_of_one_range_alike():
    found = likeness({"price": [*range(99), None]}, {"price": "number"})
    np.testing.assert_allclose(found[0, [1, 50, 99]], [1, 0, 0], atol=0.2)


def test_a_prepared_dataset_takes_no_other_catalog_than_its_own(tmp_path):
    ITEMS.to_csv(file := tmp_path / "items.csv", index=False)
    dataset = prepare(LOG, f"data.items={file}", out=tmp_path / "data")
    settings = DataSettings(path=str(tmp_path / "data"), items=str(file))
    assert find_data(settings, None, print) == dataset
    ITEMS[1:].to_csv(file, index=False)
    with pytest.raises(UserError, match=r"For this data\.items, give a raw log"):
        find_data(settings, None, print)
