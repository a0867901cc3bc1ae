"""Correcting trained words by the verdicts that their training did not learn."""

from collections.abc import Iterator, Sequence

import numpy as np

from cmlmi_spark.models.heads.correction import Scored, fit_correction
from cmlmi_spark.models.heads.frozen_basis import FrozenBasis
from cmlmi_spark.models.heads.lesson import MOST_ANSWERS, Lesson
from cmlmi_spark.models.model import Model
from cmlmi_spark.models.scorer import logit, sigmoid
from cmlmi_spark.workspace.feature_store import FeatureStore

VARIANCE, EVEN_EXAMPLES = 30_000, 8
TAGS_COMPARED = 32
HIGHEST_CUTOFF = 0.1
IMAGES_AT_ONCE = 1024


def correct_words(
    joint: Model,
    basis: FrozenBasis,
    store: FeatureStore,
    backlog: Sequence[str],
    lessons: Sequence[tuple[int, Lesson]],
) -> Iterator[dict[str, np.ndarray]]:
    """The arrays of each one's head. The joint model scores all their images in one pass.

    `backlog` is a sample of the images that no training learned from. Each lesson comes with its
    word's number.
    """
    said = [_unlearned(lesson) for _, lesson in lessons]
    contents = sorted({*backlog}.union(*said))
    rows = {content: row for row, content in enumerate(contents)}
    sketches, logits = _score(joint, basis, store, contents, [word for word, _ in lessons])
    for (word, lesson), answers, own in zip(lessons, said, logits.T, strict=True):
        answered = [rows[it] for it in answers]
        is_yes = np.array(list(answers.values()), bool)
        others = [rows[it] for it in backlog if it not in answers]
        samples = [Scored(sketches[others], own[others])]
        # A sample of a large backlog may hold no image of the word, so its tags stand in as well.
        if tags := [it for it in lesson.yes if it not in lesson.unlearned][:TAGS_COMPARED]:
            tagged = basis.sketch(store.fetch(tags, basis.sketch_views))
            samples.append(Scored(tagged, np.zeros(len(tags))))
        correction, _ = fit_correction(
            Scored(sketches[answered], own[answered]),
            is_yes,
            np.ones(len(answers)),
            _deviation(is_yes, joint.examples[word]) * basis.axes,
            samples,
        )
        # The joint postings lack only images that start below the word's cut-off.
        floor = correction.factor * logit(joint.cutoffs[word])
        bar = min(basis.bar(correction.added), logit(np.array(HIGHEST_CUTOFF)) - floor)
        cutoff = max(sigmoid(floor + bar), joint.cutoffs[word])
        gate = correction._asdict() | {"bar": logit(cutoff) - floor, "cutoff": np.float32(cutoff)}
        yield {f"gate/{name}": np.asarray(it) for name, it in gate.items()}


def _deviation(is_yes: np.ndarray, n_examples: int) -> float:
    """In logits. Answers should outweigh three examples, and hardly move fifty.

    A lone one may be an oddity, above all a no to an image that looks just like the word's.
    """
    support = min(np.where(is_yes, 1 / 2, 1 / 8).sum(), 1)
    return (1 + support * VARIANCE / (n_examples + EVEN_EXAMPLES) ** 2) ** 0.5


def _unlearned(lesson: Lesson) -> dict[str, bool]:
    """A content is a digest, so the first ones in order are a fair sample."""
    return {
        content: is_yes
        for is_yes, contents in ((True, lesson.yes), (False, lesson.no))
        for content in sorted(it for it in contents if it in lesson.unlearned)[:MOST_ANSWERS]
    }


def _score(
    joint: Model, basis: FrozenBasis, store: FeatureStore, contents: list[str], words: list[int]
) -> Scored:
    """The logits are (n_images, n_words)."""
    sketches, logits = [], []
    for start in range(0, len(contents), IMAGES_AT_ONCE):
        some = contents[start : start + IMAGES_AT_ONCE]
        features = store.fetch(some, {*joint.views, *basis.sketch_views})
        sketches.append(basis.sketch(features))
        logits.append(logit(joint.probabilities(features)[:, words]))
    return Scored(np.concatenate(sketches), np.concatenate(logits))
