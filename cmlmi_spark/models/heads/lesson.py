"""What people said of one word, and which images a new word is learned from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

MOST_TAGS = 300
MOST_ANSWERS = 1000
HARDEST_DENIED = 300


@dataclass(frozen=True)
class Lesson:
    """Images are named by their contents."""

    word: str
    yes: Sequence[str]
    no: Sequence[str] = ()
    denied: Sequence[str] = ()
    """Complete rows, among the basis's sample, that could have given the word and did not."""
    tests: Collection[str] = ()
    """Test images among the basis's sample, which are not even background."""
    n_complete_yes: int = 0
    """So many at the start of `yes` are tags of complete rows: a fair sample, unlike answers."""
    n_denied: int = 0
    """In the whole collection."""
    drawn: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The boxes that people drew, (n_boxes, 4) for each image that has any."""
    unlearned: Collection[str] = frozenset()
    """Those of `yes` and `no` whose verdict the joint model has not learned."""
    digest: str = ""
    """Changes when the word's own verdicts do."""
    names: Sequence[str] = ()
    """What it may be called in a text."""


class Said(IntEnum):
    NOTHING = 0
    YES = 1
    NO = 2
    DENIED = 3


class Chosen(NamedTuple):
    """The images to learn from: the basis's background first."""

    contents: list[str]
    said: np.ndarray
    weights: np.ndarray
    """How much each verdict counts in a correction."""
    background: np.ndarray
    """Which rows of the basis's background the first ones are."""
    thinning: float
    """How many of the word's tags each chosen one stands for."""

    @property
    def is_yes(self) -> np.ndarray:
        return self.said == Said.YES

    def population(self, n_images: int) -> np.ndarray:
        """How many of a collection's images each stands for."""
        counts, is_unjudged = self.weights * self.thinning, self.said == Said.NOTHING
        rest = max(n_images - counts[~is_unjudged].sum(), 0) / max(is_unjudged.sum(), 1)
        return np.where(is_unjudged, rest, counts)


def choose_images(lesson: Lesson, background: Sequence[str], hardest: Sequence[str] = ()) -> Chosen:
    """`hardest` are the denied images that look most like the word.

    A content is a digest, so the first ones in order are a fair sample.
    """
    tags = sorted(lesson.yes[: lesson.n_complete_yes])[:MOST_TAGS]
    answers = sorted(lesson.yes[lesson.n_complete_yes :])[:MOST_ANSWERS]
    said = dict.fromkeys(lesson.denied, Said.DENIED) | dict.fromkeys(lesson.no, Said.NO)
    said |= dict.fromkeys(lesson.yes, Said.YES)
    unused = {*lesson.tests, *lesson.yes} - {*tags, *answers}
    rows = [row for row, content in enumerate(background) if content not in unused]
    own = [*tags, *answers, *sorted(lesson.no)[:MOST_ANSWERS], *hardest]
    contents = list(dict.fromkeys([*(background[row] for row in rows), *own]))
    kinds = np.array([said.get(content, Said.NOTHING) for content in contents], np.int8)

    # Denials are thinned as much as tags are, so that the word stays as rare as it is.
    thinning = lesson.n_complete_yes / len(tags) if tags else 1
    n_denied = lesson.n_denied / thinning
    is_hard = np.isin(contents, hardest)
    is_usual = (kinds == Said.DENIED) & ~is_hard
    weights = np.ones(len(contents))
    weights[is_hard] = n_denied / max(len(lesson.denied), 1)
    weights[is_usual] = (n_denied - weights[is_hard].sum()) / max(is_usual.sum(), 1)
    return Chosen(contents, kinds, weights.clip(min=0), np.array(rows, np.intp), thinning)
