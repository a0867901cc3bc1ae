"""Line numbers are those of Algorithm 1 in the cascade's paper."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.sparse import csr_array

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.regions import REGIONS
from cmlmi_spark.models.basis import Batch
from cmlmi_spark.models.learning.word_groups import Word
from cmlmi_spark.models.members import cascade_training
from cmlmi_spark.models.members.cascade_training import draw, fit_cascade, fuse, reweight_by_rank
from cmlmi_spark.models.members.weak_classifiers import (
    WordProblem,
    fit_image_svms,
    fit_region_misvms,
)
from cmlmi_spark.workspace.feature_store import View
from tests.models.planted import THINGS, best_boxes, features_of

randoms = st.integers(0, 2**32).map(np.random.default_rng)


def in_training_order(job, pictures):
    by_content = {picture.content: picture for picture in pictures}
    return [by_content[content] for content in job.examples.contents.astype(str)]


def word_of(job, pictures, name):
    """With all of its examples from outside the pool."""
    ordered = in_training_order(job, pictures)
    rows = np.array([it for it in range(job.n_pool, len(ordered)) if name in ordered[it].tags], int)
    features = features_of([ordered[row] for row in rows]) if len(rows) else {}
    return Word(job.words.index(name), name, rows, features)


@given(randoms)
def test_reweighting_is_lines_18_and_19(random):
    scores, is_negative = random.normal(size=12), np.arange(12) % 3 > 0
    theta = random.dirichlet(np.ones(8))
    descending = sorted(scores, reverse=True)
    expected = theta / [descending.index(score) + 1 for score in scores[is_negative]]
    assert_allclose(reweight_by_rank(theta, scores, is_negative), expected / expected.sum())


def test_line_7_draws_in_proportion_to_theta_without_replacement():
    theta, random = np.array([0.6, 0.3, 0.1]), np.random.default_rng(0)
    counts = np.zeros((3, 3))
    for _ in range(5000):
        counts[*draw(theta, 2, random)] += 1
    expected = np.outer(theta / (1 - theta), theta) * (1 - np.eye(3))
    assert_allclose(counts / 5000, expected, atol=0.02)
    assert sorted(draw(theta, 10, random)) == [0, 1, 2]


@given(randoms)
def test_fusion_is_the_least_squares_of_lines_11_and_12(random):
    labels = np.where(np.arange(200) % 4 == 0, 1.0, -1)
    scores = labels[:, None] * [1, 0.6, 0.1, -0.5] + random.normal(3, 1, (200, 4))
    design = np.column_stack([scores, np.ones(200)])
    expected = lsq_linear(design, labels, ([0, 0, 0, 0, -np.inf], np.inf), "bvls").x[:-1]
    assert_allclose(fuse(scores, labels, True, trust=1), expected / expected.sum(), atol=1e-6)


@given(randoms, st.floats(0, 1), st.sampled_from([-1, 0, 1]))
def test_earlier_levels_keep_a_positive_weight_however_bad_they_are(random, trust, quality):
    labels = np.tile([1.0, -1], 10)
    scores = labels[:, None] * [-1, quality] + random.normal(0, 0.1, (20, 2))
    shares = fuse(scores, labels, True, trust)
    assert shares[0] > 0
    assert shares[1] >= 0
    assert shares.sum() == pytest.approx(1)


@pytest.mark.parametrize("size", ["whole", "limited"])
@pytest.mark.parametrize("view", [View("colour", 1), View("colour", 3)], ids=str)
def test_stored_weights_give_the_scores_that_training_held_out(learned_once, pictures, size, view):
    job = learned_once("cascade", size).trained.job
    word = word_of(job, pictures, "murky")
    problem = WordProblem.of(job, word)
    if view.level == 1:
        weights, by_fit = fit_image_svms(job, problem, view)
    else:
        taken = problem.folds != np.array(job.fits)[:, None]
        weights, by_fit = fit_region_misvms(job, problem, view, taken)
    held_out = problem.held_out(by_fit)

    ordered = in_training_order(job, pictures)
    images = [ordered[row] for row in [*range(job.n_pool), *word.rows]]
    scores = (Batch(features_of(images), job.basis).embedding(view) @ weights.T).max(axis=1)
    assert_allclose(scores[np.arange(len(images)), problem.folds], held_out, atol=0.03)
    # The fit on everything has seen these images, and so does better on them.
    assert scores[:, -1] @ problem.labels > held_out @ problem.labels


def test_an_image_whose_row_is_silent_on_the_field_is_no_negative(learned_once, pictures):
    learned = learned_once("cascade")
    job = replace(learned.trained.job)
    word = word_of(job, pictures, "cow")
    marks, is_forgotten = job.examples.marks.toarray(), np.arange(len(pictures)) % 4 > 0
    has_cow = marks[:, word.number] > 0
    marks[is_forgotten, word.number] = 0
    fields = (np.arange(len(job.words)) == word.number) * 1
    silent = is_forgotten[:, None] & [False, True]
    job.__dict__["examples"] = replace(
        job.examples, marks=csr_array(marks), fields=fields, silent=silent
    )
    [member] = learned.model.members
    batch = Batch(features_of(in_training_order(job, pictures)), job.basis)
    scores = member.score(fit_cascade(member.views, job, word)[-1], batch).signals["cascade"][:, 0]
    assert np.mean(scores[has_cow & is_forgotten] > 0) > 0.7


def test_a_sample_of_the_images_gets_the_scores_that_they_have_among_all(learned_once, pictures):
    job, view = learned_once("cascade", "limited").trained.job, View("colour", 3)
    problem = WordProblem.of(job, word_of(job, pictures, "murky"))
    taken = problem.folds != np.array(job.fits)[:, None]
    scored = (np.arange(len(problem.labels)) < 5) | (problem.labels > 0)
    every, some = (
        fit_region_misvms(job, problem, view, taken, None, it)[1] for it in (None, scored)
    )
    assert_allclose(some[:, scored], every[:, scored], atol=1e-5)
    assert not some[:, ~scored].any()


def test_a_sample_of_a_large_pools_negatives_gives_the_shares_of_all():
    random = np.random.default_rng(0)
    labels = np.where(random.random(5000) < 0.05, 1, -1).astype(np.float32)
    scores = labels[:, None] + random.normal(size=(5000, 2)) * [1, 2]
    counts = cascade_training._sample(labels, len(labels))
    assert (counts > 0).sum() < 1000
    assert counts.sum() == pytest.approx(5000, 1e-4)
    unscored = scores * (counts > 0)[:, None]
    assert_allclose(
        fuse(unscored, labels, True, 1, counts), fuse(scores, labels, True, 1), atol=0.05
    )


def test_the_final_weights_give_the_last_levels_scores_as_lines_14_to_16_say(
    learned_once, pictures, monkeypatch
):
    learned, by_level = learned_once("cascade"), []
    job, [member] = learned.trained.job, learned.model.members

    def record(theta, scores, is_negative):
        by_level.append(scores)
        return reweight_by_rank(theta, scores, is_negative)

    monkeypatch.setattr(cascade_training, "reweight_by_rank", record)
    fits = fit_cascade(member.views, job, word_of(job, pictures, "murky"))

    batch = Batch(features_of(in_training_order(job, pictures)), job.basis)
    assert len(by_level) == 3 * len(fits)
    for number, (fit, ranked) in enumerate(zip(fits, by_level[-len(fits) :], strict=True)):
        totals = member.score(fit, batch).signals["cascade"][:, 0]
        # Each fit ranks its own training images, and no held-out one.
        assert_allclose(totals[job.examples.folds != number], ranked, atol=0.01)


def test_finer_levels_train_on_the_negatives_that_look_like_the_word(shelf, pictures, monkeypatch):
    drawn = []

    def record(job, problem, view, taken):
        ordered = in_training_order(job, pictures)
        drawn.append([ordered[bag] for bag in np.flatnonzero(taken[-1] & (problem.labels < 0))])
        return fit_region_misvms(job, problem, view, taken)

    monkeypatch.setattr(cascade_training, "fit_region_misvms", record)
    # Half of the seas are tagged, so the other half are the hard negatives.
    rows = [
        picture.row(tags=["harbour"] if "sea" in picture.tags and row % 2 else [f"other{row}"])
        for row, picture in enumerate(pictures)
    ]
    shares = {}
    for negatives in ("rank", "uniform"):
        cascade = {"negatives": negatives, "negative_bags": 40}
        shelf.learn("cascade", rows, top_words=1, cascade=cascade)
        assert len(drawn[-1]) == 40
        shares[negatives] = np.mean(["sea" in picture.tags for picture in drawn[-1]])
    assert shares["rank"] > shares["uniform"] + 0.2


def share_of_boxes_on_their_thing(model, pictures):
    boxes = best_boxes(model, features_of(pictures))
    return np.mean(
        [
            boxes[row][word] == picture.boxes[word]
            for row, picture in enumerate(pictures)
            for word in picture.tags
            if word in THINGS
        ]
    )


@pytest.mark.parametrize("size", ["whole", "limited"])
@pytest.mark.parametrize("kind", ["cascade", "fused"])
def test_boxes_are_the_planted_cells(learned_once, unseen, kind, size):
    assert share_of_boxes_on_their_thing(learned_once(kind, size).model, unseen) > 0.9


def test_witnesses_are_the_planted_cells(shelf, unseen):
    model = shelf.learn("cascade", cascade={"boxes": "witness"}).model
    assert share_of_boxes_on_their_thing(model, unseen) > 0.9


@pytest.mark.parametrize(
    ("view", "boxes"), [("colour@1", {None}), ("colour@2", set(REGIONS[2]))], ids=["SVM", "MI-SVM"]
)
def test_one_classifier_works_alone(shelf, pictures, unseen, view, boxes):
    learned = shelf.learn("cascade", [it.row() for it in pictures[:90]], cascade={"views": [view]})
    has_cow = np.array(["cow" in picture.tags for picture in unseen])
    assert np.mean((learned.probabilities(unseen, ["cow"])[:, 0] > 0.5) == has_cow) > 0.9
    found = best_boxes(learned.model, features_of(unseen))
    assert {box for of_image in found for box in of_image.values()} == boxes


def test_a_view_that_was_not_extracted_is_explained(shelf):
    with pytest.raises(InputError, match="colour@1"):
        shelf.learn("cascade", cascade={"views": ["gist@1"]})
