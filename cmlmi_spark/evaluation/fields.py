"""How often each field's best value is right, how many a precision accepts, and its mistakes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from cmlmi_spark.models.calibration.thresholds import PRECISIONS, row_of
from cmlmi_spark.models.field_shares import value_columns
from cmlmi_spark.words.fields import Fields

USUAL_PRECISION = 0.95
MOST_CONFUSIONS = 10


def best_values(probabilities: np.ndarray, met: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """(n_images, 2, n_fields): each field's likeliest word, and how many of PRECISIONS it meets.

    probabilities, met: (n_images, n_words); numbers: `Fields.numbers`.
    """
    best = np.zeros((len(met), numbers.max(initial=0)), np.intp)
    for field, words in enumerate(value_columns(numbers)):
        best[:, field] = words[probabilities[:, words].argmax(axis=1)] if len(words) else 0
    return np.stack([best, np.take_along_axis(met, best, axis=1)], axis=1)


def measure_fields(
    fields: Fields, words: Sequence[str], best: np.ndarray, given: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """Each on the images that have a value. One that the model lacks counts against it.

    best: from `best_values`; given: each image's tags.
    """
    figures = {}
    for name, (columns, met) in zip(fields.names, best.T, strict=False):
        pairs = [
            (fields.value(true), fields.value(words[columns[image]]), met[image])
            for image, tags in enumerate(given)
            for true in tags
            if fields.of(true) == name == fields.of(words[columns[image]])
        ]
        if not pairs:
            continue
        truths, values, levels = map(np.array, zip(*pairs, strict=True))
        is_right = truths == values
        is_accepted = levels > np.arange(len(PRECISIONS))[:, None]
        mistakes = Counter(it[:2] for it in sorted(pairs) if it[0] != it[1])
        figures[name] = {
            "images": len(pairs),
            "accuracy": is_right.mean(),
            "commonest": max(Counter(truths).values()) / len(pairs),
            "accepted": is_accepted.sum(axis=1).tolist(),
            "right": (is_accepted & is_right).sum(axis=1).tolist(),
            "confusions": [
                {"true": true, "predicted": value, "images": count}
                for (true, value), count in mistakes.most_common(MOST_CONFUSIONS)
            ],
        }
    return figures


def fields_at(evaluation: dict[str, Any], precision: float | None = None) -> dict[str, Any]:
    """`accepted` is a share of a field's images, and `right` a share of those."""
    precision = precision or USUAL_PRECISION
    figures = {}
    for name, it in evaluation.get("fields", {}).items():
        accepted, right = (it[key][row_of(precision)] for key in ("accepted", "right"))
        shares = {
            "accepted": accepted / it["images"],
            "right": right / accepted if accepted else None,
        }
        figures[name] = it | shares | {"asked": precision}
    return figures
