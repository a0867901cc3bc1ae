"""Regions that follow the picture, on planted patch tokens: things are rectangles of one look."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score, average_precision_score

from cmlmi_spark.evaluation import measuring
from cmlmi_spark.evaluation.measures import overlaps
from cmlmi_spark.evaluation.measuring import evaluate_on_labels
from cmlmi_spark.features import patch_clusters
from cmlmi_spark.features.extractors.dinov2 import pool_tokens
from cmlmi_spark.features.patch_clusters import CLUSTERED, SHAPES, cluster_patches
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.models import boxes as box_finding
from cmlmi_spark.models.boxes import TRIMMED, RegionScores, connected_parts, find_boxes
from cmlmi_spark.models.calibration import thresholds
from cmlmi_spark.models.model import load_model
from cmlmi_spark.models.scorer import Scorer
from cmlmi_spark.models.tagging import TagChoice, tag_features
from cmlmi_spark.models.training import train_model
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import load_settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.feature_store import View
from tests.models.planted import Picture, as_table, features_of, truth_of

HEIGHT, WIDTH = 9, 12
FEATURES = {"extractors": ["dinov2"], "levels": 1, "regions": 8, "dinov2_patches": HEIGHT * WIDTH}
SETTINGS = load_settings(
    None, {"preset": "classic", "features": FEATURES, "training": {"folds": 3}}
)
NAMES = ("grass", "road", "cow", "kite", "train", "rails")
LOOKS = dict(zip(NAMES, 3 * np.eye(len(NAMES), 24, dtype=np.float32), strict=True))


def scene(number, things=None):
    """Each thing has a third of the width to itself. A train always comes with its rails."""
    random = np.random.default_rng(number)
    ground = NAMES[number % 2]
    things = things or [[("cow", "kite")[number // 2 % 2]], ["train", "rails"]][number % 3 == 0]
    tokens, boxes = np.tile(LOOKS[ground], (HEIGHT, WIDTH, 1)), {}
    for word, third in zip(things, random.permutation(3), strict=False):
        top, height, left = random.integers(0, 3), random.integers(3, 7), 4 * third
        tokens[top : top + height, left : left + 3] = LOOKS[word]
        edges = np.array([left, top, left + 3, top + height]) / (WIDTH, HEIGHT, WIDTH, HEIGHT)
        boxes.setdefault(word, []).append(edges)
    patches = (tokens + random.normal(0, 0.2, tokens.shape)).astype(np.float32).reshape(-1, 24)
    with_class = np.vstack([patches.mean(axis=0), patches])
    attention = random.uniform(1, 2, len(with_class)).astype(np.float32)
    arrays = pool_tokens(with_class, attention, HEIGHT, WIDTH, [1, CLUSTERED], SETTINGS.features)
    views = View("dinov2", 1), View("dinov2", CLUSTERED), SHAPES
    tags = (ground, *(it for it in boxes if it != "rails"))
    return Picture(f"{number:032x}", tags, boxes, dict(zip(views, arrays, strict=True)))


def with_drawn_boxes(picture):
    names = "left", "top", "right", "bottom"
    return picture.row(
        boxes=[
            {"word": word, **dict(zip(names, box.tolist(), strict=True))}
            for word in picture.tags[1:]
            for box in picture.boxes[word]
        ]
    )


KNOWN, NEW = [scene(it) for it in range(72)], [scene(it) for it in range(100, 136)]


@pytest.fixture(scope="module")
def learn(tmp_path_factory):
    folder, numbers = Folder.at(tmp_path_factory.mktemp("scenes")), itertools.count()
    pictures = KNOWN + NEW
    store = feature_store(folder, SETTINGS.features)
    store.write([it.content for it in pictures], features_of(pictures))

    def learn(rows, **training):
        settings = load_settings(
            None, {"preset": "classic", "features": FEATURES, "training": {"folds": 3, **training}}
        )
        target = folder.child(f"models/{next(numbers)}")
        train_model(Runner(), folder, as_table(rows), settings, target)
        return load_model(target)

    learn.folder = folder
    return learn


@pytest.fixture(scope="module")
def model(learn):
    return learn([it.row() for it in KNOWN])


def tags_by_word(model, pictures):
    tagged = tag_features(model, features_of(pictures), TagChoice(top=None))
    return [{tag.word: tag for tag in tags} for tags in tagged]


def mean_overlap(model, word):
    pairs = [
        (tags[word].box, picture.boxes[word][0])
        for picture, tags in zip(NEW, tags_by_word(model, NEW), strict=True)
        if word in picture.tags
    ]
    return overlaps(*map(np.array, zip(*pairs, strict=True))).mean()


@given(st.integers(0, 2**32), st.integers(1, 12))
def test_regions_are_wards_clusters_of_look_and_place(seed, n_regions):
    patches = np.random.default_rng(seed).normal(size=(20, 6))
    places = np.array([(row, column) for row in range(4) for column in range(5)]) / 20**0.5
    looks = patches / np.linalg.norm(patches, axis=1, keepdims=True)
    points = np.hstack([looks, patch_clusters.DISTANCE_WEIGHT * places])
    expected = AgglomerativeClustering(n_regions).fit_predict(points)
    assert adjusted_rand_score(expected, cluster_patches(patches, 4, 5, n_regions)) == 1


def test_a_blank_picture_has_finite_regions_and_a_box(model):
    tokens = np.ones((1 + HEIGHT * WIDTH, 24), np.float32)
    arrays = pool_tokens(tokens, tokens[:, 0], HEIGHT, WIDTH, [1, CLUSTERED], SETTINGS.features)
    blank = Picture("", (), {}, dict(zip(KNOWN[0].features, arrays, strict=True)))
    for tag in tags_by_word(model, [blank])[0].values():
        assert 0 <= tag.probability <= 1
        assert tag.box[0] < tag.box[2]


def test_each_connected_part_gets_a_box_and_the_hottest_is_first():
    heat = -np.ones((2, 4, 10))
    heat[0, :2, :2], heat[0, 2:, 2:6], heat[0, 0, 9], heat[1] = 1, 1, 0.1, 1
    tags, edges, strengths = connected_parts(heat)
    assert tags.tolist() == [0, 0, 1]
    assert_allclose(
        edges, [[0.2, 0.5, 0.6, 1], [0, 0, 0.2, 0.5], [0, 0, 1, 1]], atol=TRIMMED + 1e-6
    )
    assert_allclose(strengths, [1, 0.5**0.5, 1])


@pytest.mark.parametrize("maps_at_once", [1, 100])
def test_each_tag_gets_its_own_boxes_whatever_the_order_and_shape(monkeypatch, maps_at_once):
    monkeypatch.setattr(box_finding, "MAPS_AT_ONCE", maps_at_once)
    wide, tall = np.array([1, 2, 0, 1]), np.array([2, 1, 0, 1])
    located = [
        (np.array([3, 4]), RegionScores(CLUSTERED, np.eye(2), wide)),
        (np.array([1]), RegionScores(CLUSTERED, np.eye(2)[1:], tall)),
        (np.array([5]), RegionScores(2, np.eye(5)[4:])),
        (np.array([0]), RegionScores(CLUSTERED, np.eye(2)[1:], wide)),
    ]
    found = find_boxes(located, np.arange(6) / 10).to_pylist()
    assert list(map(len, found)) == [1, 1, 0, 1, 1, 1]
    expected = [[0.5, 0, 1, 1, 0], [0, 0.5, 1, 1, 0.1], [0, 0, 0.5, 1, 0.3], [0.5, 0, 1, 1, 0.4]]
    expected.append([0.25, 0.25, 0.75, 0.75, 0.5])
    assert_allclose([list(it[0].values()) for it in found if it], expected, atol=TRIMMED + 1e-6)


@pytest.mark.parametrize("word", ["cow", "kite"])
def test_boxes_fit_things_that_only_tags_named(model, word):
    assert mean_overlap(model, word) > 0.85


def test_two_instances_get_two_boxes(model):
    pictures = [scene(number, ["cow", "cow"]) for number in range(200, 212)]
    for picture, tags in zip(pictures, tags_by_word(model, pictures), strict=True):
        found = tags["cow"].boxes
        assert found[0] == (tags["cow"].box, pytest.approx(tags["cow"].probability, 1e-4))
        ours = np.array(sorted(it.box for it in found))
        assert overlaps(ours, np.array(sorted(map(tuple, picture.boxes["cow"])))).min() > 0.8


def test_drawn_boxes_part_a_thing_from_what_always_comes_with_it(learn, model):
    taught = learn([with_drawn_boxes(it) for it in KNOWN])

    def share_boxing_the_rails(model):
        return np.mean(
            [
                any(
                    overlaps(np.array([it.box]), np.array(picture.boxes["rails"])) > 0.3
                    for it in tags["train"].boxes
                )
                for picture, tags in zip(NEW, tags_by_word(model, NEW), strict=True)
                if "train" in picture.tags
            ]
        )

    assert share_boxing_the_rails(model) > 0.3
    assert share_boxing_the_rails(taught) == 0
    assert mean_overlap(taught, "train") > 0.85


def test_the_evaluation_measures_boxes_where_people_drew_them(learn, model):
    def evaluate(rows):
        return evaluate_on_labels(Runner(), learn.folder, model, as_table(rows))

    assert "boxes" not in evaluate([it.row() for it in NEW])
    evaluation = evaluate([with_drawn_boxes(it) for it in NEW])
    expected = np.mean([mean_overlap(model, word) for word in ("cow", "kite", "train")])
    assert evaluation["boxes"]["iou"] == pytest.approx(expected, abs=1e-4)
    assert evaluation["boxes"]["words"] == 3
    best = evaluation["per_word"][model.words.index("cow")]["top"][0]
    [picture] = [it for it in NEW if it.content == best["content"]]
    assert best["box"] == best["boxes"][0]["box"] == tags_by_word(model, [picture])[0]["cow"].box


def test_an_evaluation_is_the_same_in_blocks_of_words(learn, model, monkeypatch):
    labels = as_table([with_drawn_boxes(it) for it in NEW])
    whole = evaluate_on_labels(Runner(), learn.folder, model, labels)
    monkeypatch.setattr(measuring, "SCORES_AT_ONCE", 2 * len(NEW))
    assert "boxes" in whole
    assert evaluate_on_labels(Runner(), learn.folder, model, labels) == whole


def test_regions_are_scored_for_the_shortlist_alone_and_lose_no_tag(learn, monkeypatch):
    # With so few words, every one would fit on each image's shortlist.
    monkeypatch.setattr(thresholds, "SPARE_POSTINGS", 0)
    monkeypatch.setattr(thresholds, "POSTINGS_A_TAG", 1.5)
    model = learn([it.row() for it in KNOWN])
    asked, all_signals = [], Scorer.all_signals

    def watched(self, batch, rough, shortlist):
        asked.append(np.zeros((len(batch), self.n_words), bool))
        asked[-1][shortlist.images, shortlist.words] = True
        return all_signals(self, batch, rough, shortlist)

    monkeypatch.setattr(Scorer, "all_signals", watched)
    probabilities, truth = model.predict(features_of(NEW)).probabilities, truth_of(NEW, model.words)
    [shortlist] = asked
    assert shortlist[truth].all()
    assert not shortlist.all()
    assert average_precision_score(truth, probabilities) > 0.99


def test_the_witnesses_of_a_cascade_alone_lie_on_the_thing(learn):
    model = learn([it.row() for it in KNOWN], model="cascade", cascade={"boxes": "witness"})
    assert mean_overlap(model, "cow") > 0.7
