"""The papers' measures: five words an image, averaged over the words that the images have."""

from collections.abc import Sequence
from typing import Any

import numpy as np

TAGS_PER_IMAGE = 5
N_BINS = 10


def first_words(merit: np.ndarray, is_judged: np.ndarray) -> np.ndarray:
    """Each image's first five among the judged words. merit: (n_images, n_words)"""
    judged = np.flatnonzero(is_judged)
    return judged[np.argsort(-merit[:, judged], axis=1, kind="stable")[:, :TAGS_PER_IMAGE]]


def average_precision(scores: np.ndarray, is_true: np.ndarray) -> float:
    """Tied scores enter together."""
    of_true = np.sort(scores[is_true])
    n_true_above = len(of_true) - np.searchsorted(of_true, of_true)
    return float(np.mean(n_true_above / (len(scores) - np.searchsorted(np.sort(scores), of_true))))


def measure(
    words: Sequence[str], probabilities: np.ndarray, given: np.ndarray, truth: np.ndarray
) -> dict[str, Any]:
    """probabilities, truth: (n_images, n_words); given: (n_images, 5), from `first_words`."""
    n_true = truth.sum(axis=0)
    judged = np.flatnonzero(n_true)
    is_right = np.take_along_axis(truth, given, axis=1)
    n_given = np.bincount(given.ravel(), minlength=len(words))[judged]
    n_right = np.bincount(given[is_right], minlength=len(words))[judged]
    precision, recall = n_right / np.maximum(n_given, 1), n_right / n_true[judged]
    average, bins = np.zeros(len(judged)), np.zeros((3, N_BINS))
    for place, word in enumerate(judged):
        scores, is_true = probabilities[:, word].copy(), truth[:, word].copy()
        average[place] = average_precision(scores, is_true)
        places = np.minimum((scores * N_BINS).astype(int), N_BINS - 1)
        bins += [np.bincount(places, weights, N_BINS) for weights in (None, scores, is_true)]
    # Below 0.1 lie nearly all pairs, and nobody is shown them.
    n_shown, gap = bins[0, 1:].sum(), np.abs(bins[1, 1:] - bins[2, 1:]).sum()
    return {
        "images": len(truth),
        "words": len(judged),
        "precision": precision.mean(),
        "recall": recall.mean(),
        "f1": f1(precision.mean(), recall.mean()),
        "words_recalled": int(np.count_nonzero(n_right)),
        "map": average.mean(),
        "map_recalled": average[n_right > 0].mean() if n_right.any() else None,
        "micro_f1": f1(n_right.sum() / n_given.sum(), n_right.sum() / n_true.sum()),
        "calibration_error": gap / n_shown if n_shown else None,
        "reliability": [
            {"tags": int(count), "probability": expected / count, "right": hits / count}
            for count, expected, hits in bins.T
            if count
        ],
        "per_word": [
            {
                "word": words[word],
                "true": int(n_true[word]),
                "given": int(n_given[place]),
                "precision": precision[place],
                "recall": recall[place],
                "f1": f1(precision[place], recall[place]),
                "average_precision": average[place],
            }
            for place, word in enumerate(judged.tolist())
        ],
    }


def f1(precision: float, recall: float) -> float:
    return float(2 * precision * recall / (precision + recall)) if precision + recall else 0.0
