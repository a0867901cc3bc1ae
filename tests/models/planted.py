"""Stored features with known answers, and training on them without Spark or pixels.

An image is a grid of colour codes: a scene's palette, with things at known cells. Its mixture has
a component for each of its words. `murky` is drawn more or less faintly, and is tagged with just
that probability, so the best possible probabilities are known too.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from cmlmi_spark.features.extractors import band_mixture
from cmlmi_spark.features.regions import REGIONS, histograms
from cmlmi_spark.features.registry import feature_store
from cmlmi_spark.labels.table import LABELS
from cmlmi_spark.models.basis import Batch
from cmlmi_spark.models.model import Model, load_model
from cmlmi_spark.models.shortlist import Shortlist
from cmlmi_spark.models.tagging import TagChoice, tag_features
from cmlmi_spark.models.training import Trained, train_model
from cmlmi_spark.numerics.mixture import Mixture
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.settings import Settings, load_settings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.feature_store import View, content_digest

SCENES = ("field", "sea", "town")
THINGS = ("boat", "cow", "kite", "lamp")
CLEAR_WORDS = (*SCENES, *THINGS)
WORDS = (*CLEAR_WORDS, "murky")
CODES_A_WORD, CELL = 4, 6
N_CODES = CODES_A_WORD * len(WORDS)
FAMILY = band_mixture.GAUSSIANS
LOOKS = dict(zip(WORDS, np.eye(len(WORDS), FAMILY.n_dimensions), strict=False))
FEATURES = {"extractors": ["colour", "covariance", "band_mixture"], "levels": 3}
KINDS = ("cascade", "mixhier", "fused")
# The limits of a huge collection, in proportion.
LIMITS = {
    "pool": 80,
    "max_positives": 30,
    "kernel": {"landmarks": 24, "region_landmarks": 24},
    "ridge": {"landmarks": 16},
    "cascade": {"negative_bags": 30},
    "calibration": {"rows": 200, "hardest": 10},
}
SIZES = {
    "whole": {},
    "limited": LIMITS,
    # As with thousands of words.
    "screened": {**LIMITS, "screen": {"above_words": 0, "dimensions": 16}},
}


@dataclass(frozen=True)
class Picture:
    content: str
    tags: tuple[str, ...]
    boxes: dict
    features: dict

    def row(self, **changes):
        usual = {"rejected": [], "split": "train", "complete": True, "tags": list(self.tags)}
        return {"image": f"{self.content}.jpg", "content": self.content, **usual, **changes}


def paint(number, scene=None, things=None):
    random = np.random.default_rng(number)
    scene = scene or SCENES[random.integers(len(SCENES))]
    things = things or random.choice(THINGS, random.integers(1, 3), replace=False).tolist()
    faintness = random.random() if random.random() < 0.6 else 1
    strengths = {**dict.fromkeys(things, 1.0), "murky": 1 - faintness}

    def codes_of(word, side):
        return CODES_A_WORD * WORDS.index(word) + random.integers(CODES_A_WORD, size=(side, side))

    codes, boxes = codes_of(scene, 4 * CELL), {}
    for (word, strength), cell in zip(strengths.items(), random.permutation(16), strict=False):
        boxes[word] = REGIONS[3][cell]
        patch = codes[cell // 4 * CELL :, cell % 4 * CELL :][:CELL, :CELL]
        np.copyto(patch, codes_of(word, CELL), where=random.random(patch.shape) < strength)
    features = {View("colour", it): histograms(codes, N_CODES, REGIONS[it]) for it in REGIONS}

    means = [strength * LOOKS[word] for word, strength in strengths.items()]
    means = np.array([*means, *[LOOKS[scene]] * (5 - len(means))])
    means += random.normal(0, 0.08, means.shape)
    moments = FAMILY.statistics(means.T).T
    moments[:, 1 + FAMILY.n_dimensions :] += 0.02 * (FAMILY.pairs[0] == FAMILY.pairs[1])
    features[View("band_mixture", 1)] = Mixture(np.full(5, 0.2), moments).packed()[None]
    features[View("covariance", 1)] = means.mean(axis=0)[None]

    tags = (scene, *things, *["murky"] * (random.random() < strengths["murky"]))
    return Picture(content_digest(f"{number} {scene} {things}".encode()), tags, boxes, features)


def features_of(pictures):
    views = pictures[0].features
    return {view: np.float32([it.features[view] for it in pictures]) for view in views}


def truth_of(pictures, words):
    return np.array([[word in picture.tags for word in words] for picture in pictures])


def as_table(rows):
    schema = LABELS.append(pa.field("content", pa.string()))
    has_text = any("text" in row for row in rows)
    return pa.Table.from_pylist(
        rows, schema.append(pa.field("text", "string")) if has_text else schema
    )


def settings_for(kind, **training):
    training = {"model": kind, "folds": 3, **training}
    return load_settings(None, {"features": FEATURES, "training": training})


@dataclass(frozen=True)
class Learned:
    model: Model
    trained: Trained
    settings: Settings

    def probabilities(self, pictures, words=None):
        probabilities = self.model.predict(features_of(pictures)).probabilities
        return probabilities[:, [self.model.words.index(it) for it in words or self.model.words]]

    def files(self):
        """Every byte of the model, by file name."""
        root = Path(self.model.folder.path())
        return {
            str(it.relative_to(root)): it.read_bytes() for it in root.rglob("*") if it.is_file()
        }


class Shelf:
    """A workspace that holds the features of some pictures."""

    def __init__(self, path, pictures, shard_size=64):
        self.folder, self.pictures = Folder.at(str(path)), pictures
        self.numbers = itertools.count()
        store = feature_store(self.folder, settings_for("fused").features)
        for start in range(0, len(pictures), shard_size):
            shard = pictures[start : start + shard_size]
            store.write([it.content for it in shard], features_of(shard))

    def learn(self, kind, rows=None, runner=None, vocabulary=(), **training):
        rows = [it.row() for it in self.pictures] if rows is None else rows
        settings = settings_for(kind, **training)
        target = self.folder.child(f"models/{next(self.numbers)}")
        runner = runner or Runner()
        trained = train_model(runner, self.folder, as_table(rows), settings, target, vocabulary)
        return Learned(load_model(target), trained, settings)


def every_signal(scorer, features):
    """Each is (n_images, n_words), as if every word were on every shortlist."""
    batch = Batch(features, scorer.basis)
    rough = scorer.rough_signals(batch)
    listed = np.ones(next(iter(rough.values())).shape, bool)
    signals = scorer.all_signals(batch, rough, Shortlist(*np.nonzero(listed)))
    return {name: signal.reshape(listed.shape) for name, signal in signals.items()}


def best_boxes(model, features):
    """For each image, each word's box or None."""
    tagged = tag_features(model, features, TagChoice(top=None))
    return [{tag.word: tag.box for tag in tags} for tags in tagged]
