import json

import pyarrow as pa
import pytest

from cmlmi_spark.errors import InputError
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.settings.sections import LabelSettings
from tests.collection.matching import match_labels

HEADER = "image,word,left,top,right,bottom\n"
EXPECTED = {
    "a.jpg": (["cat", "dog"], [("cat", 0.25, 0.5, 0.75, 1), ("cat", 0, 0, 0.125, 0.25)]),
    "zoo/_b.jpg": ([], []),
}


def read(path, text=None, **settings):
    if text is not None:
        path.write_text(text)
    return read_labels(str(path), LabelSettings(**settings))


def drawn(labels):
    assert labels.schema == LABELS
    return {
        row["image"]: (row["tags"], [tuple(box.values()) for box in row["boxes"]])
        for row in labels.to_pylist()
    }


def voc_object(word, edges=None, more=""):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    return f"<object>{more}<name>{word}</name>{box.format(*edges) if edges else ''}</object>"


def voc_file(image, *objects, width=200):
    size = f"<size><width>{width}</width><height>100</height></size>"
    return f"<annotation><filename>{image}</filename>{size}{''.join(objects)}</annotation>"


def test_a_table_of_boxes(tmp_path, caplog):
    rows = "a.jpg,cat,.25,.5,.75,1.02\na.jpg,Cat,0,0,.125,.25\na.jpg,dog,,,,\nzoo/_b.jpg,,,,,\n"
    assert drawn(read(tmp_path / "boxes.csv", HEADER + rows)) == EXPECTED
    german = (HEADER + rows + rows).replace(",", ";").replace(".", ",").replace(",jpg", ".jpg")
    assert drawn(read(tmp_path / "boxes.csv", german)) == EXPECTED
    assert "WARNING" not in caplog.text


def test_coco_boxes_but_not_a_crowds(tmp_path, caplog):
    coco = {
        "images": [
            {"id": number, "file_name": image, "width": 200, "height": 100}
            for number, image in enumerate(EXPECTED)
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"image_id": 0, "category_id": 1, "bbox": [50, 50, 100, 50], "iscrowd": 0},
            {"image_id": 0, "category_id": 2, "bbox": [0, 0, 200, 100], "iscrowd": 1},
            {"image_id": 0, "category_id": 1, "bbox": [0, 0, 25, 25], "segmentation": [[0]]},
        ],
    }
    assert drawn(read(tmp_path / "coco.json", json.dumps(coco))) == EXPECTED
    assert "WARNING" not in caplog.text


def test_voc_boxes_but_not_a_difficult_objects_or_a_parts(tmp_path, caplog):
    head = voc_object("head", (60, 60, 70, 70)).replace("object", "part")
    first = voc_file(
        "a.jpg",
        voc_object("cat", (51, 51, 150, 100), f"<difficult>0</difficult>{head}"),
        voc_object("fox", (1, 1, 9, 9), "<difficult>1</difficult>"),
        voc_object("cat", (0, 1, 25, 25)),
        voc_object("dog"),
    )
    (tmp_path / "Annotations/zoo").mkdir(parents=True)
    (tmp_path / "Annotations/zoo/_b.xml").write_text(voc_file("_b.jpg"))
    assert drawn(read(tmp_path / "Annotations/a.xml", first)) == {"a.jpg": EXPECTED["a.jpg"]}
    assert drawn(read(tmp_path / "Annotations")) == EXPECTED
    assert "WARNING" not in caplog.text
    (tmp_path / "notes.xml").write_text("<notes/>")
    assert drawn(read(tmp_path)) == EXPECTED
    assert "ignored: 'notes.xml'" in caplog.text


@pytest.mark.parametrize("folder", ["", "Annotations"])
def test_voc_lists_give_tags_and_splits(tmp_path, folder):
    files = {
        "Annotations/a.xml": voc_file("a.jpg", voc_object("boat")),
        "ImageSets/Main/my_set.txt": "a\nb 1\n",
        "ImageSets/Main/test.txt": "b 1\n",
        "ImageSets/Main/sea_fog_my_set.txt": "a  1\nb 1 -1\n",
        "ImageSets/Main/night_test.txt": "a 0\r\nb 1  1\r\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read(tmp_path / folder).select(["image", "tags", "split"]).to_pylist() == [
        {"image": "a.jpg", "tags": ["sea_fog", "boat"], "split": "train"},
        {"image": "b 1", "tags": ["night"], "split": "test"},
    ]


def test_boxes_follow_their_words_and_images(tmp_path):
    (tmp_path / "synonyms").write_text("cat, kitten\n")
    rows = "a,KITTEN,0,0,1,1,\na.jpg,cat,0,0,.5,.5,dog\na,dog,0,0,1,1,\n"
    text = HEADER.replace("\n", ",rejected\n") + rows
    labels = read(tmp_path / "boxes.csv", text, synonyms=str(tmp_path / "synonyms"))
    assert drawn(match_labels(labels, pa.array(["a.jpg"]), None)) == {
        "a.jpg": (["cat"], [("cat", 0, 0, 1, 1), ("cat", 0, 0, 0.5, 0.5)])
    }


@pytest.mark.parametrize(
    "text",
    [
        *(f"{HEADER}a,cat,{edges}" for edges in ["0,0,30,40", ".5,0,.2,1", "0,0,1,", "0,0,inf,1"]),
        voc_file("a", voc_object("cat", (1, 1, 9, 9)), width=0),
    ],
)
def test_a_wrong_box_leaves_its_tag(tmp_path, caplog, text):
    assert drawn(read(tmp_path / "labels", text)) == {"a": (["cat"], [])}
    assert "1 of the boxes" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", "<annotation><object>", r"a\.xml is not valid XML"),
        ("a.xml", '<?xml version="1.0"?><annotations/>', "not Pascal VOC's"),
        ("a.jpg", "", "it is a folder"),
    ],
)
def test_a_folder_of_other_things_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path)
