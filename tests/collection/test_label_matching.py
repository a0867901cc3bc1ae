import json

import pyarrow as pa
import pytest

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.embedded import labels_from_folders, labels_from_keywords
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.settings.sections import LabelSettings
from cmlmi_spark.spreadsheet import write_csv
from cmlmi_spark.storage import Folder
from tests.collection.matching import match_labels

DECOMPOSED = "e\u0301te\u0301/a.JPG"
IMAGES = ["zoo/1.jpg", "zoo/1.NEF", "zoo/1.psd", "v1.2.png", "b.jpg", "b.png", "B.png", DECOMPOSED]


def match(names, root=None):
    labels = labels_from_keywords(names, [[f"word {name}"] for name in names], LabelSettings())
    matched = match_labels(labels, pa.chunked_array([IMAGES]), root and Folder.at(root))
    assert matched.schema == LABELS
    return matched


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (".\\zoo\\1.jpg", "zoo/1.jpg"),
        ("zoo//1", "zoo/1.jpg"),
        ("Zoo/1.JPG", "zoo/1.jpg"),
        ("v1.2", "v1.2.png"),
        ("B.png", "B.png"),
        ("été/a", DECOMPOSED),
        ("https://shop.example/files/zoo/1.jpg?v=17", "zoo/1.jpg"),
        ("http://shop.example/%C3%A9t%C3%A9/a.JPG#top", DECOMPOSED),
        ("photos/b.jpg", "b.jpg"),
        ("../photos/b.jpg", "b.jpg"),
        ("{folder}/photos/zoo/1.jpg", "zoo/1.jpg"),
        ("{folder}/link/b.jpg", "b.jpg"),
        ("file://{folder}/photos/%C3%A9t%C3%A9/a.JPG", DECOMPOSED),
        ('"C:\\Users\\Ann\\photos\\zoo\\1.jpg"', "zoo/1.jpg"),
    ],
)
def test_a_name_finds_its_image(tmp_path, monkeypatch, written, meant):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    (tmp_path / "link").symlink_to("photos")
    matched = match([written.format(folder=tmp_path)], tmp_path / "photos")
    assert matched["image"].to_pylist() == [meant]


def test_rows_for_one_image_merge_and_strays_are_counted(tmp_path, caplog):
    matched = match(["zoo/1", "1.jpg", "b.jpg", f"{tmp_path}-old/b.jpg", "zoo/1.jpg"], tmp_path)
    assert matched["image"].to_pylist() == ["zoo/1.jpg", "b.jpg"]
    assert matched["tags"][0].as_py() == ["word zoo/1", "word zoo/1.jpg"]
    (warning,) = caplog.messages
    assert warning.startswith("2 of 5 label rows match no image, and are ignored: '1.jpg'")


@pytest.mark.parametrize(
    ("name", "message"),
    [("b", r"could mean 'b\.jpg' or 'b\.png'"), ("/b.jpg", r"No label row matches.*'zoo/1\.jpg'")],
)
def test_a_name_is_never_guessed(name, message):
    with pytest.raises(InputError, match=message):
        match([name])


def test_two_addresses_never_share_a_download():
    with pytest.raises(InputError, match=r"both 'x/b\.jpg' and 'y/b\.jpg'"):
        match(["https://shop.example/x/b.jpg", "https://shop.example/y/b.jpg"])


@pytest.mark.parametrize(
    "cell", ["b.jpg, zoo/1.jpg", "b.jpg|zoo\\1.jpg|", "http://x.example/b.jpg?v=1\nzoo/1.jpg"]
)
def test_a_cell_may_list_several_images(cell):
    matched = match([cell])
    assert matched["image"].to_pylist() == ["b.jpg", "zoo/1.jpg"]
    assert matched["tags"][0] == matched["tags"][1]


def test_bare_names_beside_their_folders_are_refused(tmp_path):
    (file := tmp_path / "labels.csv").write_text("file,Station,tag\n1.jpg,,fox\n1.jpg,North,elk\n")
    labels = read_labels(str(file), LabelSettings())
    with pytest.raises(InputError, match=r"'Station' names folders.*--folder-column"):
        match_labels(labels, pa.array(["1.jpg", "2020/north/1.jpg"]), None)
    assert len(match_labels(labels, pa.array(["1.jpg", "thumbnails/1.jpg"]), None)) == 1


def test_bare_names_with_namesakes_in_folders_get_a_warning(caplog):
    labels = labels_from_keywords(["1.jpg"], [["fox"]], LabelSettings())
    match_labels(labels, pa.array(["1.jpg", "north/1.jpg"]), None)
    assert "'north/1.jpg'. If a column holds the folders, give --folder-column" in caplog.text


@pytest.mark.parametrize("form", ["csv", "csv, image last", "json"])
def test_the_exact_name_wins(tmp_path, form):
    names = ["a.jpg", " a.jpg", "\u00e9.jpg", "e\u0301.jpg", "x/a.jpg", "x\\a.jpg", "-a.jpg"]
    names += ["'-a.jpg", "a\r.jpg", "a\n.jpg", "a.jpg, -a.jpg", '"a.jpg"']
    rows = [{"image": name, "tags": f"w{number}"} for number, name in enumerate(names)]
    header = ["tags", "image"] if "last" in form else ["image", "tags"]
    with open(tmp_path / "labels", "w", encoding="utf-8", newline="") as file:
        if form == "json":
            json.dump(rows, file)
        else:
            write_csv(file, header, ([row[it] for it in header] for row in rows))
    labels = read_labels(str(tmp_path / "labels"), LabelSettings())
    matched = match_labels(labels, pa.array(names), None).to_pylist()
    assert [{"image": it["image"], "tags": it["tags"][0]} for it in matched] == rows


def test_folders_give_tags_and_the_split():
    images = ["train/Cats/lion/a.jpg", "val/cats/b.jpg", "Paris, 2019/test/c.jpg", "d.jpg"]
    labels = labels_from_folders(pa.array(images), LabelSettings())
    assert labels["tags"].to_pylist() == [["Cats", "lion"], ["Cats"], ["Paris, 2019", "test"], []]
    assert labels["split"].to_pylist() == ["train", "test", "train", "train"]


def test_a_separator_parts_keywords_only_when_given():
    for separator, expected in [(None, ["a, b", "c"]), (",", ["a", "b", "c"])]:
        settings = LabelSettings(tag_separator=separator)
        labels = labels_from_keywords(["1", "2"], [[], ["a, b", "c", "C"]], settings)
        assert labels["tags"].to_pylist() == [[], expected]


@pytest.mark.parametrize("images", [[], ["a.jpg"]])
def test_a_collection_without_tags_is_reported(images):
    with pytest.raises(InputError, match="subfolders"):
        labels_from_folders(images, LabelSettings())
    with pytest.raises(InputError, match="XMP or IPTC"):
        labels_from_keywords(images, [[] for _ in images], LabelSettings())
