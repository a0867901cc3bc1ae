"""Where a word is: a scorer of regions that is fitted for boxes.

An MI-SVM's witness is whatever tells hard negatives apart, which is often not the object. The
locator asks instead what a word's images have more of than others do, once what is common in
any image is discounted: linear discriminant analysis, with one covariance for all words. It then
asks the same of the objects that it has found, a few times over.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from cmlmi_spark.features.registry import extractor
from cmlmi_spark.models.basis import Basis
from cmlmi_spark.models.boxes import OBJECT_RANGE, in_range
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.workspace.feature_store import View

# Full whitening, at 1, would amplify noise when the collection is small.
WHITENING_POWER = 0.85
COVARIANCE_SHRINKAGE = 0.3
ROUNDS = 5
# Over this share of an image's range of scores, a region goes from background to object.
SOFT_EDGE = 0.1
SALIENCE_WEIGHT = 0.75
# A word with few examples is taken to be somewhat salient, as most rare words name things.
USUAL_AGREEMENT, EVEN_EXAMPLES = 0.4, 3


class Positives(NamedTuple):
    """The regions of a word's images."""

    points: np.ndarray
    """(n_images, n_regions, n_dimensions), which are centred on the pool."""
    smoothing: np.ndarray
    """(n_images, n_regions, n_regions)"""
    may_show: np.ndarray
    """(n_images, n_regions): false outside the boxes that a person drew, if there are any."""


def finest_regions(views: Sequence[View]) -> list[View]:
    finest = max(view.level for view in views)
    return [view for view in views if view.level == finest > 1]


def pool_regions(job: Job, views: Sequence[View], rows: np.ndarray | slice) -> list[np.ndarray]:
    """Some of the pool's regions as points, for each view."""
    return [
        job.pool[f"{view}.embedding"][rows, :, len(job.basis.landmarks(view)) : -1]
        for view in views
    ]


def salience_columns(basis: Basis, views: Sequence[View]) -> list[int]:
    """Among the views' dimensions, side by side."""
    ends = np.cumsum([len(basis.arrays[f"{view}.scale"]) for view in views]).tolist()
    has_one = [extractor(view.extractor).has_salience for view in views]
    return [end - 1 for end in compress(ends, has_one)]


def without_salience(
    basis: Basis, views: Sequence[View], blocks: Sequence[np.ndarray]
) -> np.ndarray:
    """The views side by side. Salience says where a word is, and not whether it is there."""
    joined = np.concatenate(blocks, axis=-1)
    joined[..., salience_columns(basis, views)] = 0
    return joined


def prepare_locators(job: Job, views: Sequence[View]) -> None:
    regions = np.concatenate(pool_regions(job, views, slice(2000)), axis=2)
    regions = regions.reshape(-1, regions.shape[2])
    variances, axes = np.linalg.eigh((regions.T @ regions).astype(np.float64) / len(regions))
    gains = (variances + COVARIANCE_SHRINKAGE * variances.mean() + 1e-12) ** -WHITENING_POWER
    job.pool["locator"] = (axes * gains @ axes.T).astype(np.float32)


def fit_locators(
    job: Job, views: Sequence[View], positives: Positives, is_seen: np.ndarray
) -> np.ndarray:
    """(n_fits, n_dimensions), all from each reading of the regions. is_seen: (n_fits, n_images)"""
    points, smoothing, may_show = positives
    flat = points.reshape(-1, points.shape[2])
    n_seen = is_seen.sum(axis=1, keepdims=True)
    if not len(flat):
        return np.zeros((len(is_seen), flat.shape[1]), np.float32)
    of_image = (is_seen / np.maximum(n_seen, 1)).astype(np.float32)

    def covariance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """(n_fits, 1), within the images that each fit sees."""
        by_image = (left * (right - right.mean(axis=-1, keepdims=True))).mean(axis=-1)
        return (of_image * by_image).sum(axis=1, keepdims=True)

    trust = n_seen / (n_seen + EVEN_EXAMPLES)
    columns = salience_columns(job.basis, views)
    shares = np.tile(may_show.astype(np.float32), (len(is_seen), 1, 1))
    for _ in range(ROUNDS):
        shares *= of_image[:, :, None] / shares.sum(axis=2, keepdims=True)
        weights = shares.reshape(len(shares), -1) @ flat @ job.pool["locator"]
        by_looks = (weights @ flat.T).reshape(shares.shape)
        by_looks -= by_looks.mean(axis=2, keepdims=True)
        # With the word on every image, the mean is only rounding, and points nowhere.
        deviation = np.sqrt(np.maximum(covariance(by_looks, by_looks), 1e-6))
        weights /= deviation
        by_looks /= deviation[:, :, None]
        scores = by_looks.copy()
        for column in columns:
            # Things stand out where the word's score is high; sky and grass do not.
            salience = np.ascontiguousarray(points[:, :, column])
            spread = np.sqrt(np.maximum(covariance(salience, salience), 0)) + 1e-6
            agreement = covariance(by_looks, salience) / spread
            agreement = trust * agreement + (1 - trust) * USUAL_AGREEMENT
            gains = (SALIENCE_WEIGHT * agreement / spread * (n_seen > 0)).astype(np.float32)
            weights[:, column, None] += gains
            scores += gains[:, :, None] * salience
        scores = (smoothing @ scores.transpose(1, 2, 0)).transpose(2, 0, 1)
        heights = in_range(np.where(may_show, scores, scores.min(axis=2, keepdims=True)))
        shares = may_show * np.clip((heights - 1 + OBJECT_RANGE) / SOFT_EDGE + 0.5, 0, 1)
    return weights
