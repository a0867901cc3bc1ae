"""The images that most need a person to choose a field's value."""

from typing import NamedTuple

import numpy as np

from cmlmi_spark.index.reader import Index, PredictedTag
from cmlmi_spark.numerics.arrow_columns import is_among
from cmlmi_spark.review.skips import skipped
from cmlmi_spark.verdicts.standing import Verdicts


class Choices(NamedTuple):
    n_open: int
    """How many images have no value from a person."""
    offered: dict[str, list[PredictedTag]]
    """By image, the values that nobody has rejected, likeliest first."""


def field_choices(index: Index, name: str, limit: int) -> Choices:
    """The least sure first, since those are the ones that no precision accepts."""
    vocabulary = index.vocabulary
    field = vocabulary.fields.of
    is_open = np.ones(index.size, bool)
    is_open[index.people.with_value(name)] = False
    tests = Verdicts.of(index.workspace, index.version, index.manifest.model).test_contents()
    is_open &= ~is_among(index.files(["content"])["content"], tests)
    n_open = int(is_open.sum())
    passed = [it for word, own in skipped(index).items() if field(word) == name for it in own]
    is_open[list(index.file_numbers(passed).values())] = False

    best = np.zeros(index.n_entries, np.float32)
    values = [number for number, word in enumerate(vocabulary.words) if field(word) == name]
    for _, entries, probabilities in index.postings(values):
        np.maximum.at(best, entries, probabilities)
    files = np.flatnonzero(is_open)
    files = files[np.unique(index.entries[files], return_index=True)[1]]  # Copies are asked once.
    files = files[np.argsort(best[index.entries[files]], kind="stable")[:limit]]
    images = filter(None, map(index.image, index.names(files)))
    return Choices(
        n_open,
        {it.image: [tag for tag in it.predicted if field(tag.word) == name] for it in images},
    )
