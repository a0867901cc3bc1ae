"""Sharing a field's probability out among its values."""

import numpy as np
import scipy

# The last float32 below 1, so that a person's yes outranks any prediction.
ALMOST_CERTAIN = np.float32(1 - 2**-24)


def value_columns(numbers: np.ndarray) -> list[np.ndarray]:
    """The words of each field in turn. numbers: (n_words,), as `Fields.numbers` gives them."""
    return [np.flatnonzero(numbers == it) for it in range(1, numbers.max(initial=0) + 1)]


def log_shares(logits: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """(n_images, n_values + 1): the last is that of some value which the model lacks.

    logits: (n_images, n_values), of each value against silence. fit: their factor, and the other's.
    """
    others = np.full((len(logits), 1), fit[1])
    return scipy.special.log_softmax(np.hstack([fit[0] * logits, others]), axis=1)


def at_most_one(probabilities: np.ndarray, numbers: np.ndarray) -> None:
    """In place, after heads have moved some values and not the rest."""
    for columns in value_columns(numbers):
        totals = probabilities[:, columns].sum(axis=1, keepdims=True)
        probabilities[:, columns] /= np.maximum(totals, 1)
