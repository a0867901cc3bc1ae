import csv
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from cmlmi_spark.demo.scenes import USUAL_OBJECTS, compose_scenes


@pytest.fixture(scope="module")
def composed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return folder, compose_scenes(folder, 150)


def test_the_label_file_says_what_the_scenes_do(composed):
    folder, scenes = composed
    with (folder / "labels.csv").open() as file:
        rows = [(r["image"], tuple(r["tags"].split(";")), r["split"]) for r in csv.DictReader(file)]
    assert rows == [(scene.image, scene.tags, scene.split) for scene in scenes if scene.split]
    assert Counter(scene.split for scene in scenes) == {"train": 105, "test": 30, None: 15}
    assert sorted(path.name for path in folder.glob("images/*")) == [s.image for s in scenes]


def test_tags_are_true_and_only_training_rows_leave_some_out(composed):
    labelled = [(scene, {scene.background, *scene.boxes}) for scene in composed[1] if scene.split]
    assert all(scene.tags and set(scene.tags) <= shown for scene, shown in labelled)
    assert {scene.split for scene, shown in labelled if set(scene.tags) != shown} == {"train"}


def test_objects_favour_their_backgrounds_but_not_the_centre(composed):
    scenes = composed[1]
    usual = [word in USUAL_OBJECTS[scene.background] for scene in scenes for word in scene.boxes]
    assert 0.6 < np.mean(usual) < 0.9
    boxes = np.array([box for scene in scenes for box in scene.boxes.values()])
    assert 0 <= boxes.min() < boxes.max() <= 1
    central = (abs((boxes[:, :2] + boxes[:, 2:]) / 2 - 0.5) < 1 / 6).all(axis=1)
    assert central.mean() < 0.3


def test_a_coins_box_holds_its_gold(composed):
    folder, scenes = composed
    coins = [scene for scene in scenes if "coin" in scene.boxes]
    assert coins
    for scene in coins:
        with Image.open(folder / "images" / scene.image) as picture:
            inside = picture.crop(tuple(np.multiply(scene.boxes["coin"], picture.size * 2)))
        red, green, blue = np.median(inside, axis=(0, 1))
        assert red > green > blue + 40


def test_the_seed_decides_the_pictures(composed, tmp_path):
    folder, scenes = composed
    assert compose_scenes(tmp_path, 3) == scenes[:3]
    name = f"images/{scenes[2].image}"
    assert (tmp_path / name).read_bytes() == (folder / name).read_bytes()
    assert compose_scenes(tmp_path, 3, seed=1) != scenes[:3]
