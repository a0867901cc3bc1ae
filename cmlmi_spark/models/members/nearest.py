"""How like a word's nearest example an image is. A ridge averages that away for a varied word."""

import numpy as np
import scipy

from cmlmi_spark.models.learning.examples import TAGGED
from cmlmi_spark.models.learning.job import Job
from cmlmi_spark.workspace.arrays import Arrays


def list_examples(job: Job, fit: int, n_landmarks: int) -> None:
    """Each word's examples among the landmarks. The list starts with a place that is none."""
    rows = np.arange(n_landmarks)
    is_seen = scipy.sparse.diags_array((job.examples.folds[rows] != fit) * 1.0)
    tags = is_seen @ (job.examples.marks[rows][:, : job.n_learned] == TAGGED)
    places = scipy.sparse.vstack([np.ones((1, job.n_learned)), tags], format="csc")
    places.eliminate_zeros()
    job.weights(fit).update({"nearest.places": places.indices, "nearest.starts": places.indptr})


def nearest(weights: Arrays, distances: np.ndarray, gamma: float) -> np.ndarray:
    """distances: (n_images, n_landmarks), squared. Returns (n_images, n_words), from 0 to 1."""
    padded = np.vstack([np.full(len(distances), np.inf, np.float32), distances.T])
    least = np.minimum.reduceat(padded[weights["nearest.places"]], weights["nearest.starts"][:-1])
    return np.exp(-np.float32(gamma / 2) * least.T)
