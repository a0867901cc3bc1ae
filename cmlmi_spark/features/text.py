"""A record's text, as a view of its image. It is never stored as features."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cmlmi_spark.workspace.feature_store import Features, View

TEXT = View("text", 1)
"""Its values are the texts themselves, (n_images,). An empty one says nothing."""


def text_of(record: Mapping[str, str | None], columns: Sequence[str]) -> str:
    """A line for each column that says something."""
    return "\n".join(filter(None, (record.get(column) for column in columns)))


def with_text(features: Features, texts: Iterable[str | None]) -> Features:
    return {**features, TEXT: np.array([text or "" for text in texts], object)}


def has_text(features: Features) -> np.ndarray:
    """(n_images,)"""
    n_images = len(next(iter(features.values())))
    return features[TEXT] != "" if TEXT in features else np.zeros(n_images, bool)
