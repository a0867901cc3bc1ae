"""Reading records, and the products of a shop's export."""

from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.labels.records import (
    match_records,
    read_records,
    repeats_tags,
    text_columns_among,
    text_given,
)
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.workspace.sql import Database
from tests.collection.matching import match_labels

FILES = pa.array(["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
SHOPIFY = """Handle,Title,Tags,Option1 Value,Image Src,Image Position
tee,Red tee,"shirt, red",S,https://cdn.example/s/a.jpg?v=1,1
tee,,,M,https://cdn.example/s/b.jpg?v=1,2
tee,,,L,,
cap,Cap,,One size,https://cdn.example/s/c.jpg?v=1,1
"""
WOOCOMMERCE = """ID,Name,Tags,Images
7,Red tee,"shirt, red","https://shop.example/u/a.jpg, https://shop.example/u/b.jpg"
8,Cap,,https://shop.example/u/c.jpg
"""


def written(tmp_path, text):
    (path := tmp_path / "table.csv").write_text(text)
    return str(path)


def records_of(source, **settings):
    with Database() as db:
        given = read_records(source, LabelSettings(**settings))
        rows = match_records(db, given, db.arrow(pa.table({"image": FILES})), None)[0]
    return {row.pop(""): row for row in rows.to_pylist()}


def labels_of(source):
    labels = match_labels(read_labels(source, LabelSettings()), FILES, None)
    return {row["image"]: row for row in labels.to_pylist()}


@pytest.mark.parametrize(
    ("export", "title", "ids"), [(SHOPIFY, "Title", ["tee", "cap"]), (WOOCOMMERCE, "Name", "78")]
)
def test_a_products_images_share_its_record_and_its_tags(tmp_path, caplog, export, title, ids):
    source = written(tmp_path, export)
    records, labels = records_of(source), labels_of(source)
    assert [(it["id"], it[title]) for it in records.values()] == [
        *[(ids[0], "Red tee")] * 2,
        (ids[1], "Cap"),
    ]
    assert [(it["id"], it["tags"]) for it in labels.values()] == [
        *[(ids[0], ["shirt", "red"])] * 2,
        (ids[1], []),
    ]
    assert "Tags" not in records["a.jpg"]
    assert "name no image" not in caplog.text


def test_the_images_of_one_cell_are_a_group(tmp_path):
    labels = labels_of(written(tmp_path, 'image,tags\n"a.jpg, b.jpg",red\nc.jpg,blue\n'))
    assert [it["group"] for it in labels.values()] == ["a.jpg, b.jpg", "a.jpg, b.jpg", None]


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("image,id,tags\na.jpg,?,red\nb.jpg,?,blue\nc.jpg,?,\n", [["red"], ["blue"], []]),
        ("image,id,tag 1,tag 2\na.jpg,1,red,tee\nb.jpg,1,red,\n", [["red", "tee"], ["red"]]),
        ("image,id,word,answer\na.jpg,1,red,yes\nb.jpg,1,red,\n", [["red"]]),
    ],
)
def test_an_id_passes_on_no_disputed_tag_and_no_answer(tmp_path, text, tags):
    assert [it["tags"] for it in labels_of(written(tmp_path, text)).values()] == tags


def test_cells_are_the_text_that_a_person_sees(tmp_path):
    columns = {
        "file": ["a.jpg", "b.jpg"],
        "ID": [12345678901234.0, None],
        "price": [9.5, float("nan")],
        "made": [date(1905, 3, 1), None],
        "seen": pa.array([datetime(2020, 1, 2), datetime(2020, 1, 2, 3, 4)], pa.timestamp("ns")),
        "places": [["Sapporo", "Japan"], []],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "records.parquet")
    first, second = records_of(str(path), image_column="only in the labels").values()
    assert [*first.values()] == [
        *("12345678901234", "9.5", "1905-03-01", "2020-01-02", "Sapporo; Japan")
    ]
    assert [*second.values()] == [None, None, None, "2020-01-02 03:04:00", None]
    given = {"PRICE": 9.5, "places": ["Sapporo", "Japan"], "id": None, "other": "x"}
    assert text_given(given, ["places", "id", "price"]) == "Sapporo; Japan\n9.5"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,title\na.jpg,Heron,grey\n", "line 2: 3 cells under a header of 2"),
        ("image,tags,split\na.jpg,heron,train\n", "no column besides its images and their labels"),
        ("title,year\nHeron,1905\n", "no column named image, file or path"),
    ],
)
def test_bad_records_are_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        records_of(written(tmp_path, text))


def test_text_columns_are_named_loosely_and_are_never_what_is_learned():
    columns, settings = ["Title", "title[fr]", "Colour"], LabelSettings(fields=["colour"])
    assert text_columns_among(columns, ["TITLE"], settings) == ("Title", "title[fr]")
    with pytest.raises(InputError, match=r"no column 'name'.*'Title', 'title\[fr\]', 'Colour'"):
        text_columns_among(columns, ["name"], settings)
    for name in ("Colour", "tags"):
        with pytest.raises(InputError, match="what is to be learned"):
            text_columns_among(columns, [name], settings)


@pytest.mark.parametrize(
    ("texts", "repeats"),
    [
        (["red, shirts", "CAPS | blue", ""], True),
        (["Acme tee (shirts, red)", "Acme hat (caps, blue)", ""], True),
        (["Acme Red Shirts", "Acme blue hat", "Socks"], False),
        (["", "", ""], False),
    ],
)
def test_text_that_repeats_the_tags_is_told_from_a_title(texts, repeats):
    assert repeats_tags(texts, [["Shirts", "Red"], ["Caps", "Blue"], ["Socks", "Red"]]) == repeats
