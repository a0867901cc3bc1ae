"""Where a word is: a scorer of regions that is fitted for boxes alone.

An MI-SVM's witness is whatever tells hard negatives apart, which is often not the object. The
locator asks instead what a word's images have more of than others do, once what is common in
any image is discounted: linear discriminant analysis, with one covariance for all words.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from cmlmi_spark.features.registry import extractor
from cmlmi_spark.models.learning.job import Job
from cmlmi_spark.workspace.feature_store import View

# Full whitening, at 1, would amplify noise when the collection is small.
WHITENING_POWER = 0.85
COVARIANCE_SHRINKAGE = 0.3
SALIENCE_WEIGHT = 1.5
FOCUS = 0.5
# A word with few examples is taken to be somewhat salient, as most rare words name things.
USUAL_AGREEMENT, EVEN_EXAMPLES = 0.4, 3


def finest_regions(views: Sequence[View]) -> list[View]:
    return [view for view in views if view.level == views[-1].level and view.level > 1]


def pool_regions(job: Job, views: Sequence[View], rows: np.ndarray | slice) -> np.ndarray:
    """Some of the pool's regions as points, with the views side by side."""
    blocks = [
        job.pool[f"{view}.embedding"][rows, :, len(job.basis.landmarks(view)) : -1]
        for view in views
    ]
    return np.concatenate(blocks, axis=2)


def prepare_locators(job: Job, views: Sequence[View]) -> None:
    regions = pool_regions(job, views, slice(2000))
    regions = regions.reshape(-1, regions.shape[2])
    variances, axes = np.linalg.eigh((regions.T @ regions).astype(np.float64) / len(regions))
    gains = (variances + COVARIANCE_SHRINKAGE * variances.mean() + 1e-12) ** -WHITENING_POWER
    job.pool["locator"] = (axes * gains @ axes.T).astype(np.float32)


def fit_locator(job: Job, views: Sequence[View], regions: np.ndarray) -> np.ndarray:
    """regions: (n_positives, n_regions, n_dimensions) points, which are centred on the pool."""
    rough = _discriminant(job, views, regions, regions.mean(axis=(0, 1)))
    # The second pass leans on the regions that the first one chose, and less on their background.
    shares = scipy.special.softmax(FOCUS * (regions @ rough), axis=1)
    return _discriminant(job, views, regions, np.tensordot(shares, regions, 2) / len(regions))


def _discriminant(
    job: Job, views: Sequence[View], regions: np.ndarray, typical: np.ndarray
) -> np.ndarray:
    weights = job.pool["locator"] @ typical
    scores = _within_images(regions @ weights)
    # With the word on every image, the mean is only rounding, and points nowhere.
    deviation = max(float(scores.std()), 1e-3)
    weights /= deviation
    end = 0
    for view in views:
        scale = job.basis.arrays[f"{view}.scale"]
        end += len(scale)
        if extractor(view.extractor).has_salience:
            # Things stand out where the word's score is high; sky and grass do not.
            salience = _within_images(regions[:, :, end - 1])
            agreement = (scores * salience).mean() / (deviation * salience.std() + 1e-12)
            trust = len(regions) / (len(regions) + EVEN_EXAMPLES)
            agreement = trust * agreement + (1 - trust) * USUAL_AGREEMENT
            weights[end - 1] += SALIENCE_WEIGHT * agreement / scale[-1]
    return weights


def _within_images(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=1, keepdims=True)
