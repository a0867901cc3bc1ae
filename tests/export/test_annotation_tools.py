"""COCO and Label Studio, out and back in."""

import json
from copy import deepcopy

import pytest
from lxml import etree
from PIL import Image
from pycocotools.coco import COCO

from cmlmi_spark.errors import InputError
from cmlmi_spark.index.reader import Index
from cmlmi_spark.labels.reading import read_labels
from cmlmi_spark.settings.sections import LabelSettings
from tests.collection import pictures
from tests.export.shelf import AWKWARD_WORDS, BOX, Shelf, picture

OPENED_FILLED = {"parent_prediction": 7, "lead_time": 2.5}


def exported(cmlmi, shelf, target, form, *options):
    outcome = cmlmi("export", target, "-w", shelf.location, "--format", form, "--json", *options)
    assert outcome.status == 0, outcome.err
    return json.loads(target.read_bytes()), json.loads(outcome.out)


def read_back(path, document=None):
    if document is not None:
        path.write_text(json.dumps(document))
    return {row["image"]: row for row in read_labels(str(path), LabelSettings()).to_pylist()}


def test_pycocotools_finds_boxes_in_the_pixels_of_the_upright_image(shelf, cmlmi, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    shelf.put("turned.jpg", {"tiger": 0.9}, picture(size=(80, 60), exif=exif))
    shelf.put("turned.png", {"tiger": 0.9}, picture(size=(80, 60), format="PNG", exif=exif))
    shelf.put("raw.dng", {"tiger": 0.9}, pictures.dng(pictures.picture(), 6)).reindex()
    exported(cmlmi, shelf, tmp_path / "coco.json", "coco", "--min-probability", 0.5)

    coco = COCO(tmp_path / "coco.json")
    found = {
        image["file_name"]: {
            coco.cats[it["category_id"]]["name"]: (it["bbox"], it["score"], it["source"])
            for it in coco.imgToAnns[number]
        }
        for number, image in coco.imgs.items()
    }
    assert found.keys() == shelf.entries.keys()
    assert found["turned.jpg"] == found["turned.png"] == {"tiger": ([30, 0, 30, 40], 0.9, "model")}
    assert found["raw.dng"]["tiger"][0] == [64, 0, 64, 96]
    assert found["lake.jpg"]["sky"] == ([0, 0, 40, 30], 0.5, "model")
    assert found["zoo/cat.jpg"] == {"pet": ([0, 0, 40, 30], 1, "person")}


def test_coco_leaves_out_an_image_whose_size_cannot_be_known(shelf, cmlmi, tmp_path):
    (tmp_path / "images/lake.jpg").unlink()
    (tmp_path / "images/zoo/cat.jpg").write_bytes(picture(size=(9, 9)))
    document, summary = exported(cmlmi, shelf, tmp_path / "coco.json", "coco")
    assert {it["file_name"] for it in document["images"]} == {"zoo/swim.jpg", "zoo/tiger.jpg"}
    reasons = {it["image"]: it["reason"] for it in summary["skipped"]}
    assert "does not exist" in reasons["lake.jpg"]
    assert "has changed" in reasons["zoo/cat.jpg"]


def answered(task, without=(), **more):
    """As Label Studio exports it, with only the numbers of its predictions."""
    result = deepcopy(task["predictions"][0]["result"])
    for value in (region["value"] for region in result):
        key = "choices" if "choices" in value else "rectanglelabels"
        value[key] = [word for word in value[key] if word not in without]
    return {"data": task["data"], "predictions": [7], "annotations": [{"result": result, **more}]}


def test_a_prediction_that_the_annotator_removed_is_a_no(shelf, cmlmi, tmp_path):
    options = "--min-probability", 0.5
    tasks, _ = exported(cmlmi, shelf, tmp_path / "tasks.json", "label-studio", *options)
    with pytest.raises(InputError, match="no answers"):
        read_back(tmp_path / "tasks.json")
    tasks = {task["data"]["name"]: task for task in tasks}
    assert tasks["zoo/cat.jpg"]["data"]["image"] == "/data/local-files/?d=images/zoo/cat.jpg"
    lake = answered(tasks["lake.jpg"], ["sky"], updated_at="2025-02")
    lake["annotations"] += answered(tasks["lake.jpg"], updated_at="2025-01")["annotations"]
    answers = [
        lake,
        answered(tasks["zoo/tiger.jpg"], ["tall grass"]),
        answered(tasks["zoo/cat.jpg"], ["pet"], was_cancelled=True),
        tasks["zoo/swim.jpg"] | {"annotations": []},
    ]
    rows = read_back(tmp_path / "answers.json", answers)
    assert {image: (row["tags"], row["rejected"]) for image, row in rows.items()} == {
        "lake.jpg": (["water"], ["sky"]),
        "zoo/tiger.jpg": (["tiger"], ["tall grass"]),
    }
    assert [tuple(box.values()) for box in rows["lake.jpg"]["boxes"]] == [("water", *BOX)]
    assert cmlmi("correct", tmp_path / "answers.json", "-w", shelf.location).status == 0
    assert [it.image for it in Index.open(shelf.workspace).search("sky").hits] == ["zoo/swim.jpg"]


def test_every_batch_has_the_version_that_the_project_shows(shelf, cmlmi, tmp_path):
    first, _ = exported(cmlmi, shelf, tmp_path / "1.json", "label-studio")
    second, _ = exported(cmlmi, shelf.train().reindex(), tmp_path / "2.json", "label-studio")
    assert {task["predictions"][0]["model_version"] for task in first + second} == {"cmlmi"}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ({"prediction": {}, "parent_prediction": None, "lead_time": 4}, ([], False)),
        ({}, ([], False)),
        (OPENED_FILLED, (["tiger", "tall grass"], True)),
    ],
    ids=["opened blank", "no sign", "all removed"],
)
def test_only_words_that_were_shown_are_rejected(shelf, cmlmi, tmp_path, answer, expected):
    tasks, _ = exported(cmlmi, shelf, tmp_path / "tasks.json", "label-studio")
    [task] = (it for it in tasks if it["data"]["name"] == "zoo/tiger.jpg")
    result = [{"id": "Xk3_9aQ1bc", "origin": "manual", "value": {"choices": ["tree"]}}]
    task["annotations"] = [{"result": result, **answer}]
    [row] = read_back(tmp_path / "answers.json", [task]).values()
    assert (row["tags"], row["rejected"], row["complete"]) == (["tree"], *expected)


def test_predictions_turned_into_annotations_in_bulk_are_no_answers(shelf, cmlmi, tmp_path):
    tasks, _ = exported(cmlmi, shelf, tmp_path / "tasks.json", "label-studio")
    answers = [answered(task, parent_prediction=7, lead_time=None) for task in tasks]
    with pytest.raises(InputError, match="no answers"):
        read_back(tmp_path / "answers.json", answers)


def test_an_answer_about_a_region_or_to_a_question_is_no_word(tmp_path, caplog):
    box = {"x": 0, "y": 0, "width": 50, "height": 50}
    results = [
        ("a", "colour", box | {"choices": ["red"]}),
        ("a", "what", box | {"rectanglelabels": ["car"]}),
        ("b", "what", {"points": [], "polygonlabels": ["road"]}),
        ("b", "surface", {"points": [], "taxonomy": [["paved", "wet"]]}),
        ("c", "box", box),
        ("c", "species", box | {"choices": ["heron"]}),
        ("d", "blurred", {"choices": ["No"]}),
        ("e", "scene", {"choices": ["street"]}),
    ]
    result = [dict(zip(("id", "from_name", "value"), it, strict=True)) for it in results]
    task = {"data": {"image": "a.jpg"}, "annotations": [{"result": result}]}
    [row] = read_back(tmp_path / "answers.json", [task]).values()
    assert row["tags"] == ["car", "road", "heron", "street"]
    assert [it["word"] for it in row["boxes"]] == ["car", "heron"]
    assert "'blurred', 'colour', 'surface' give no tags" in caplog.text


def test_the_configuration_offers_every_word_as_text(cmlmi, tmp_path):
    words = ("$5 note", *AWKWARD_WORDS)
    shelf = Shelf(tmp_path, words).put("é #1?.jpg", dict.fromkeys(words, 0.9)).reindex()
    options = "--top", "all", "--image-url", "https://photos.example"
    [task], _ = exported(cmlmi, shelf, tmp_path / "tasks.json", "label-studio", *options)
    assert task["data"]["image"] == "https://photos.example/%C3%A9%20%231%3F.jpg"
    view = etree.parse(tmp_path / "tasks.xml")
    for region in task["predictions"][0]["result"]:
        offered = view.xpath("//*[@name=$name]/*/@value", name=region["from_name"])
        assert set(region["value"][region["type"]]) <= set(offered)
    assert [it for it in view.xpath("//@value") if "$" in it] == ["$image"]
    [row] = read_back(tmp_path / "answers.json", [answered(task)]).values()
    assert (row["image"], set(row["tags"]), row["rejected"]) == ("é #1?.jpg", set(words), [])


def test_tasks_from_elsewhere_are_read_by_their_addresses(tmp_path):
    def result(**value):
        return {"result": [{"value": value}]}

    tasks = [
        {
            "data": {"img": "/data/upload/3/0a1b2c3d-a.jpg"},
            "annotations": [result(taxonomy=[["bird", "heron"]]) | OPENED_FILLED],
            "predictions": [result(choices=["heron", "stork"])],
        },
        {
            "data": {"image": "/data/local-files/?d=zoo/b%20c.jpg"},
            "annotations": [result(polygonlabels=["lake"], points=[[1, 2]])],
        },
    ]
    rows = read_back(tmp_path / "answers.json", tasks)
    assert {image: (row["tags"], row["rejected"]) for image, row in rows.items()} == {
        "a.jpg": (["heron"], ["stork"]),
        "zoo/b c.jpg": (["lake"], []),
    }
    with pytest.raises(InputError, match="task 1: not a Label Studio task"):
        read_back(tmp_path / "answers.json", [{"data": {}, "annotations": [result()]}])
    with pytest.raises(InputError, match="Export the project as JSON"):
        read_back(tmp_path / "min.json", [{"image": "a", "annotation_id": 1, "suggested": []}])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "label-studio"], "name a TARGET"),
        (["taken.json", "--format", "label-studio"], "taken.xml exists"),
        (["a.xml", "--format", "label-studio"], "configuration's name"),
        (["a.csv", "--image-url", "x"], "--image-url is for tasks"),
    ],
)
def test_a_wrong_call_writes_nothing(shelf, cmlmi, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.xml").touch()
    outcome = cmlmi("export", "-w", shelf.location, *options)
    assert (outcome.status, message in outcome.err) == (2, True)
    assert {it.name for it in tmp_path.iterdir()} == {"images", "ws", "taken.xml"}
