"""Searching by record, folder and capture date."""

import io
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from PIL import ExifTags, Image

from cmlmi_spark.errors import InputError
from cmlmi_spark.images.capture_date import _of_raw, capture_date
from cmlmi_spark.index.query import Filter, UnknownWord, offers, parse
from cmlmi_spark.index.ranges import Range
from cmlmi_spark.workspace import layers
from tests.collection.pictures import dng
from tests.index.library import picture
from tests.index.test_query import vocabulary
from tests.index.test_records import give

RECORDS = f"""image,id,title,Date made,dc:creator
box2/a.png,N-1,Ainu  man,1904,Smith
box2/deep/b.png,N-2,"100% ΟΔΥΣΣΕΥΣ, Straße",[1895-1901],
box20/c.png,N-3,{unicodedata.normalize("NFD", "Café")} d\u2019été a_b,Unknown,
Old box2 copy/d.png,N-4,İSTANBUL АЙНЫ 写真 cafe a..b (x),"Aug 19, 1929",
absent.png,N-9,Ainu,1905,
"""
KEPT = {
    "title:AINU": "a",
    'TITLE:"ainu man"': "a",
    "title:%": "b",
    "title:_": "c",
    "title:.*": "",
    f"title:{'é' * 3000} OR folder:\udce9": "",
    "title:οδυσσευς title:STRASSE": "b",
    'title:"CAFÉ D\'ÉTÉ"': "c",
    "title:cafe": "d",
    'title:istanbul title:айны title:写真 title:"a..b (x)"': "d",
    "date_made:1900..1910": "ab",
    '"Date made":1905..': "d",
    "NOT date-made:..1999": "cbox2",
    "dc:creator:smith OR id:n-3": "ac",
    "folder:BOX2": "abd",
    "folder:/box2/": "ab",
    "folder:box2\\deep": "b",
    "folder:box": "abcd",
    "folder:png": "",
    "taken:2019": "a",
    "taken:2019-07-15..": "b",
    "folder:box2 NOT (title:ainu OR taken:2021/01)": "d",
}


def dated(number, date, form="PNG"):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.DateTime] = "2024:01:01 00:00:00"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = date
    Image.open(io.BytesIO(picture(number))).save(file, form, exif=exif.tobytes())
    return file.getvalue()


def kept(index, query, **options):
    names = (hit.image.rpartition("/")[2][:-4] for hit in index.search(query, None, **options).hits)
    return "".join(sorted(names, key=lambda it: (len(it), it)))


def test_filters_keep_images_by_record_folder_and_date(library, monkeypatch):
    monkeypatch.setattr(layers, "LAYER_RATIO", 1)
    library.put("box2/a.png", dated(0, "2019:07:14 10:00:00"))
    library.put("box2/deep/b.png", dated(1, "2021:01:02 23:59:59"))
    for number, name in enumerate(["box20/c.png", "Old box2 copy/d.png", "box2.png"], 2):
        library.put(name, number)
    give(library.run(), RECORDS)
    index = library.index
    assert {query: kept(index, query) for query in KEPT} == KEPT
    tigers = index.search("NOT tiger").hits
    assert index.search("folder:/box2/ NOT tiger").hits == [
        it for it in tigers if it.image.startswith("box2/")
    ]
    for query, complaint in {
        "artist:x": "columns: id, title, Date made, dc:creator, folder, taken",
        "title:": "lacks its text",
        'title:"ainu': "lacks its text",
        "title:ainu man": 'written title:"ainu man"',
        "date_made:1910..1900": "is no range",
        "taken:yesterday": "is no date",
    }.items():
        with pytest.raises(InputError, match=complaint):
            index.search(query)

    give(library, "image,title,place\nbox2/a.png,Nivkh,Sakhalin\nbox20/c.png,Ainu,\n")
    assert library.index.records.deltas
    assert [kept(library.index, it) for it in ("title:ainu", "place:sakh")] == ["c", "a"]


def test_an_older_catalogue_gets_its_dates_only_when_asked(library, monkeypatch):
    library.put("a.png", dated(0, "2019:07:14 10:00:00"))
    with monkeypatch.context() as older:
        older.setattr("cmlmi_spark.features.batches.capture_date", lambda _: None)
        library.fill(2, 1).run()
    assert library.reindex().summary["files_read"] == 0
    with pytest.raises(InputError, match="--read-dates"):
        library.index.search("taken:2019")
    summary = library.reindex(read_dates=True).summary
    assert [summary[it] for it in ("files_read", "extracted", "scored")] == [3, 0, 0]
    assert kept(library.index, "taken:2019") == "a"
    assert library.reindex(read_dates=True).summary["files_read"] == 0


def test_a_word_of_the_model_comes_before_a_filter():
    known, columns = vocabulary(["colour:Navy Blue", "sky"]), ["colour", "title"]
    for text in ("colour:navy blue", 'colour:"Navy Blue"', '"colour:Navy Blue"'):
        assert parse(f"{text} sky", known, columns).query.operands == (0, 1)
    assert parse("colour:navy", known, columns).query == Filter("colour", "navy", False)
    for text, offered in {"sky titel:x": "sky title:x", "sky -title:x": "sky NOT title:x"}.items():
        with pytest.raises(UnknownWord) as raised:
            parse(text, known, columns)
        assert offers(raised.value, known, columns) == [offered]


@pytest.mark.parametrize(
    ("ends", "inside", "outside"),
    [
        (
            "1900..1910",
            "1900|1910-12|1910-12-31T23:59:00Z|[1905, approximate]|1905?|ca. 1905|c1905"
            "|[1895-1900]|1890-1920|1898/1902|1900s|190-?|20th century|19101231|4.12.1905|1905.5",
            "1899|1911-01|1899-12-31|Unknown|Nov-29|11910-03|1890s|1880-99|19th century|1910.5|",
        ),
        ("1916..1917", "1914-18|1910s|1917年3月", "1914-12|1914-15"),
        (
            "1929-08..1929-08-19",
            "1929|Aug 19, 1929|19 August 1929|August 1929|19/8/1929|8/19/1929|1929:08:01|1929_08",
            "1929-08-20|Aug 20, 1929|[October, 1929]|1929-07|8.9.1929|1929 Sept. 3",
        ),
        (
            "9.5..1300",
            "10|9.50|$12|EUR 12,50|1,299.00|56 in|1299.99",
            "9|100000|-10|1,301|H 5 x 20",
        ),
        ("..0", "-3|0|-0.5 m", "1|none"),
    ],
)
def test_a_range_holds_dates_as_cataloguers_write_them_and_numbers(ends, inside, outside):
    inside, outside = inside.split("|"), [*outside.split("|"), None]
    cells = np.array([*inside, *outside], object)
    is_held = Range.between(*ends.split("..")).holds(pa.chunked_array([cells], pa.string()))
    assert cells[is_held].tolist() == inside


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_the_capture_date_is_the_cameras_or_else_xmps(form):
    assert capture_date(dated(0, "2019:07:14 10:00:00", form)) == "2019-07-14"
    assert capture_date(dated(0, "0000:00:00 00:00:00", form)) == ""


def test_libraw_dates_a_camera_raw_file_whose_exif_does_not():
    raw = dng(Image.new("RGB", (64, 64)), datetime="2019:07:14 23:30:00")
    assert [_of_raw(it)[:10] for it in (raw, dng(Image.new("RGB", (64, 64))))] == ["2019-07-14", ""]


def test_a_scan_is_dated_by_its_xmp():
    packet = b"""<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description
        xmlns:p="http://ns.adobe.com/photoshop/1.0/" p:DateCreated="1904-05"/></rdf:RDF>"""
    Image.new("RGB", (8, 8)).save(file := io.BytesIO(), "WEBP", xmp=packet)
    assert capture_date(file.getvalue()) == "1904-05"
