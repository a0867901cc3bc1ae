"""A word that no training learned: a start from its name and a small cascade, then a correction."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.patch_clusters import SHAPES
from cmlmi_spark.features.terms import name_terms, terms_of
from cmlmi_spark.features.text import TEXT
from cmlmi_spark.models.basis import Batch, joint_points
from cmlmi_spark.models.calibration.thresholds import CUTOFF_RANGE, word_thresholds
from cmlmi_spark.models.heads.correction import Scored, fit_correction, linear_scores
from cmlmi_spark.models.heads.frozen_basis import (
    NAME_VIEW,
    SKETCH_BYTES,
    SKETCH_LENGTH,
    FrozenBasis,
)
from cmlmi_spark.models.heads.head import (
    NAMED,
    best_match,
    cascade_signals,
    name_logits,
    standardised,
)
from cmlmi_spark.models.heads.lesson import HARDEST_DENIED, Chosen, Lesson, Said, choose_images
from cmlmi_spark.models.learning.example_shards import subset
from cmlmi_spark.models.learning.examples import REJECTED, TAGGED, Examples
from cmlmi_spark.models.learning.pool import prepare_images
from cmlmi_spark.models.learning.training_job import JobInMemory
from cmlmi_spark.models.learning.word_groups import Word
from cmlmi_spark.models.members.cascade_training import fit_cascade
from cmlmi_spark.models.scorer import sigmoid
from cmlmi_spark.workspace.arrays import ArraysInMemory
from cmlmi_spark.workspace.feature_store import Features, FeatureStore, View

SHARES_OF_WHOLE = {"name": 0.4, "sketch": 0.4}
SHARES_OF_CLUSTERS = {"cascade": 0.1, "witness": 0.3, "locator": 0.25}
SHARES_OF_CELLS = {"cascade": 0.2, "witness": 0.05, "locator": 0.05}
# The whole image's kernel SVM gains most from known negatives. With so many, it gets half of this.
SHARE_OF_KERNEL, EVEN_NEGATIVES = 0.75, 200
# Even odds at three and a half deviations from the background.
SLOPE, OFFSET = 2.0, -7.0
USUAL_APTNESS, EVEN_EXAMPLES = 2.0, 3
# The start has learned from the answers too, so little is left to correct.
AXIS = 0.6 / SKETCH_LENGTH
# About the cosine between a name and a title that has it.
NAME_IN_TITLE = 0.3
# An image that nobody judged, against one that a person refused.
BACKGROUND_WEIGHT = 0.07
SUSPECT_DEVIATIONS = 3.0
SKETCH_PENALTY = 2.0
# With fewer examples, none can be spared to test the others.
LEAST_HELD_OUT = 3
LEAST_OF_EACH = 5

Named = dict[str, np.ndarray]


class Fit(NamedTuple):
    weights: Named
    held_out: Named
    """Each signal for each image, by a fit that did not learn from it."""

    def joined(self, other: "Fit") -> "Fit":
        return Fit(self.weights | other.weights, self.held_out | other.held_out)


class Start(NamedTuple):
    scales: np.ndarray
    """(2, n_signals): the background's means and deviations."""
    slopes: np.ndarray
    """The intercept comes last."""
    logits: np.ndarray
    """Of the chosen images."""


def learn_head(basis: FrozenBasis, store: FeatureStore, lesson: Lesson) -> Named:
    """The arrays of the head's file."""
    chosen = choose_images(lesson, basis.background)
    if chosen.is_yes.all():
        raise InputError(f"Every image shows {lesson.word!r}: add some that do not.")
    if lesson.yes and lesson.denied:
        chosen = choose_images(lesson, basis.background, _hardest(basis, store, lesson, chosen))
    points, is_yes = _points(basis, store, chosen, basis.views), chosen.is_yes
    texts = store.fetch(chosen.contents, [TEXT])[TEXT] if lesson.names else [""] * len(is_yes)
    sketches = basis.with_texts(_sketches(basis, points), texts)
    is_unjudged = chosen.said == Said.NOTHING
    named = np.zeros(len(is_yes))
    if lesson.names:
        named = name_logits(best_match(terms_of(texts), name_terms(lesson.names)))
    rough, fine = _by_name(basis, lesson.word, points, sketches)

    trusted = np.ones(len(is_yes))
    if lesson.yes:
        trusted = _trust_in_silence(chosen, sketches, rough, named)
        importance = trusted * np.where(is_unjudged, BACKGROUND_WEIGHT, 1)
        of_sketches = _fit_sketches(sketches, is_yes, importance)
        rough, fine = rough.joined(of_sketches), fine.joined(of_sketches)
        fine = fine.joined(_fit_cascade(basis, store, lesson, chosen, points, trusted > 0.5))
    shares = SHARES_OF_WHOLE | (SHARES_OF_CLUSTERS if SHAPES in points else SHARES_OF_CELLS)
    n_negatives = (~is_yes & ~is_unjudged).sum()
    shares["level 1"] = SHARE_OF_KERNEL * n_negatives / (n_negatives + EVEN_NEGATIVES)
    start = _mix(fine.held_out, chosen, trusted, shares)

    answered, others = (
        Scored(sketches[it], (start.logits + named)[it]) for it in (~is_unjudged, is_unjudged)
    )
    evidence = is_yes[~is_unjudged], chosen.weights[~is_unjudged]
    correction, held_out = fit_correction(
        answered, *evidence, AXIS * np.eye(sketches.shape[1]), [others]
    )
    probabilities = np.empty(len(is_yes))
    probabilities[is_unjudged] = sigmoid(correction.logits(others))
    probabilities[~is_unjudged] = sigmoid(held_out)

    population = chosen.population(basis.n_images)
    expected = np.where(is_unjudged, probabilities, is_yes)
    prior = np.average(expected, weights=population).clip(1e-6, 0.99)
    gate = correction._asdict() | _gate(
        basis, rough, _mix(rough.held_out, chosen, trusted), prior, lesson.names
    )
    # Answers of one kind were picked out, and so are no evidence of a precision.
    is_evidence = ~is_unjudged & (min(is_yes.sum(), (~evidence[0]).sum()) >= LEAST_OF_EACH)
    outcomes = np.where(is_evidence, is_yes, np.nan)
    gate["thresholds"] = word_thresholds(probabilities, outcomes, population)
    weights = fine.weights | {"scales": start.scales, "slopes": start.slopes}
    arrays = {f"gate/{name}": it for name, it in gate.items()} | {"prior": prior}
    if is_yes.sum() >= LEAST_HELD_OUT:
        arrays["quality"] = _expected_precision(probabilities, expected, population)
    return arrays | {f"weights/{name}": it for name, it in weights.items()}


def _mix(
    held_out: Named,
    chosen: Chosen,
    trusted: np.ndarray,
    shares: Mapping[str, float] = SHARES_OF_WHOLE,
) -> Start:
    """The signals in deviations from the background, mixed.

    A signal's share grows with how far it lifts the word's own examples.
    """
    is_usual = ~chosen.is_yes & (trusted > 0.5) & (np.arange(len(trusted)) < len(chosen.background))
    is_usual = is_usual if is_usual.any() else ~chosen.is_yes
    values = np.reshape(list(held_out.values()), (-1, len(trusted))).T
    scales = np.array([values[is_usual].mean(axis=0), values[is_usual].std(axis=0) + 1e-6])
    standard = standardised(values, scales)
    examples = standard[chosen.is_yes & (chosen.is_yes.sum() >= LEAST_HELD_OUT)]
    aptness = (examples.sum(axis=0) + EVEN_EXAMPLES * USUAL_APTNESS) / (
        len(examples) + EVEN_EXAMPLES
    )
    slopes = np.array([shares.get(it, 0) for it in held_out]) * aptness.clip(min=0.1) ** 2
    slopes *= SLOPE / max((standard[is_usual] @ slopes).std(), slopes.sum() / 2, 1e-9)
    return Start(scales, np.append(slopes, OFFSET), standard @ slopes + OFFSET)


def _gate(
    basis: FrozenBasis, rough: Fit, start: Start, prior: float, names: Sequence[str]
) -> Named:
    """A linear score of sketches, and the bar that lets a few times the likely images through."""
    gains = start.slopes[:-1] / start.scales[1]
    weights = np.zeros(basis.arrays["sketches"].shape[1] + 1)
    for gain, own in zip(gains, rough.weights.values(), strict=True):
        weights[: len(own)] += gain * own
    if names:
        of_names = basis.with_texts(np.zeros((len(names), SKETCH_BYTES)), names).sum(axis=0)
        weights[:-1] += of_names * NAMED / NAME_IN_TITLE / SKETCH_LENGTH**2
    weights[-1] += start.slopes[-1] - gains @ start.scales[0]
    bar = np.array(basis.bar(weights, prior))
    cutoff = np.clip(sigmoid(bar), *CUTOFF_RANGE).astype(np.float32)
    return {"weights": weights, "bar": bar, "cutoff": cutoff, "names": np.array(names, str)}


def _expected_precision(
    probabilities: np.ndarray, outcomes: np.ndarray, population: np.ndarray
) -> np.ndarray:
    """The average precision in a collection of which each image stands for `population`."""
    order = np.argsort(-probabilities, kind="stable")
    order = order[population[order] > 0]
    hits = (outcomes * population)[order]
    return np.array(hits @ (hits.cumsum() / population[order].cumsum()) / hits.sum())


def _points(
    basis: FrozenBasis, store: FeatureStore, chosen: Chosen, views: Sequence[View]
) -> Features:
    """As precise as a head stores them, so that it scores as it was fitted."""
    own = chosen.contents[len(chosen.background) :]
    blocks = {view: [basis.arrays[f"{view}.background"][chosen.background]] for view in views}
    fetched = store.fetch(own, views) if own else {}
    for view in views if own else ():
        points = basis.points(view, fetched[view])
        blocks[view].append(points.astype("f2" if view.level == 1 else "f4"))
    return {view: np.concatenate(blocks[view], dtype=np.float32) for view in views}


def _sketches(basis: FrozenBasis, points: Features) -> np.ndarray:
    return basis.sketch_points(joint_points([points[it][:, 0] for it in basis.sketch_views]))


def _hardest(basis: FrozenBasis, store: FeatureStore, lesson: Lesson, chosen: Chosen) -> list[str]:
    sketches = _sketches(basis, _points(basis, store, chosen, basis.sketch_views))
    direction = _fit_sketches(sketches, chosen.is_yes, np.ones(len(sketches))).weights["sketch"]
    rows = np.flatnonzero(np.isin(basis.sample, lesson.denied))
    scores = linear_scores(direction, basis.arrays["sketches"][rows, :SKETCH_BYTES])
    return [basis.sample[row] for row in rows[np.argsort(-scores, kind="stable")[:HARDEST_DENIED]]]


def _by_name(
    basis: FrozenBasis, word: str, points: Features, sketches: np.ndarray
) -> tuple[Fit, Fit]:
    """On sketches, and on features. Both are empty where no network reads text."""
    if not basis.embeds_words:
        return Fit({}, {}), Fit({}, {})
    weights = basis.text_weights(word)
    direction = np.append(basis.on_sketches(weights), 0)
    return (
        Fit({"name": direction}, {"name": linear_scores(direction, sketches[:, :SKETCH_BYTES])}),
        Fit({"name": weights}, {"name": points[NAME_VIEW][:, 0] @ weights}),
    )


def _trust_in_silence(
    chosen: Chosen, sketches: np.ndarray, by_name: Fit, named: np.ndarray
) -> np.ndarray:
    """For each image that nobody judged, how likely it is to lack the word; 1 for the others.

    Without this, every untagged tomato would count against a variety of tomato.
    """
    is_unjudged = chosen.said == Said.NOTHING
    if not is_unjudged.any():
        return np.ones(len(sketches))
    importance = np.where(is_unjudged, BACKGROUND_WEIGHT, 1)
    scores = _fit_sketches(sketches, chosen.is_yes, importance).held_out["sketch"]
    low, middle = np.quantile(scores[~chosen.is_yes], [0.16, 0.5])
    trusted = 1.0 - (is_unjudged & (scores > middle + SUSPECT_DEVIATIONS * (middle - low)))
    fit = by_name.joined(_fit_sketches(sketches, chosen.is_yes, importance * trusted))
    logits = _mix(fit.held_out, chosen, trusted).logits + named
    return (1 - is_unjudged * sigmoid(logits)).clip(min=1e-6)


def _fit_sketches(sketches: np.ndarray, is_yes: np.ndarray, importance: np.ndarray) -> Fit:
    """A linear ridge, whose scores without each image follow from its leverage."""
    design = np.column_stack([sketches / SKETCH_LENGTH, np.ones(len(sketches))])
    weighted = design.T * importance
    solver = np.linalg.solve(weighted @ design + SKETCH_PENALTY * np.eye(len(weighted)), weighted)
    weights, leverage = solver @ is_yes, np.einsum("ij,ji->i", design, solver)
    held_out = (design @ weights - leverage * is_yes) / (1 - leverage)
    weights[:-1] /= SKETCH_LENGTH
    return Fit({"sketch": weights}, {"sketch": held_out})


def _fit_cascade(
    basis: FrozenBasis,
    store: FeatureStore,
    lesson: Lesson,
    chosen: Chosen,
    points: Features,
    is_used: np.ndarray,
) -> Fit:
    """As a full training does, with the used images for its pool."""
    job = JobInMemory(basis.folder, store, basis.features, basis.settings, (lesson.word,), 1)
    examples, stages = _examples(lesson, chosen, is_used, job.settings.folds), basis.cascade.stages
    job.arrays("examples").update(examples.arrays())
    embeddings = {it: job.basis.embed_regions(it, points[it]) for it in stages if it.level > 1}
    job.pool.update({f"{view}.embedding": it[is_used] for view, it in embeddings.items()})
    if SHAPES in points:
        job.pool["shapes"] = points[SHAPES][is_used, 0]
    for view in (whole := [it for it in stages if it.level == 1]):
        prepare_images(job, view, points[view][is_used, 0])
    *folds, final = fit_cascade(basis.cascade.views, job, Word(0, lesson.word, np.arange(0), {}))

    held_out: Named = {}
    fold_of = np.zeros(len(is_used), int)
    fold_of[is_used] = examples.folds % len(folds)
    for fold in np.unique(fold_of):
        rows = np.flatnonzero(fold_of == fold)
        batch = Batch.of_points(subset(points, rows), job.basis, subset(embeddings, rows))
        for name, signal in cascade_signals(basis, ArraysInMemory(folds[fold]), batch).items():
            held_out.setdefault(name, np.zeros(len(is_used)))[rows] = signal
    for view in whole:  # The head's landmarks include the images that were not used here.
        places = np.cumsum(is_used)[~is_used]
        final[f"cascade.{view}"] = np.insert(final[f"cascade.{view}"], places, 0, axis=1)
        final[f"{view}.own"] = points[view][len(chosen.background) :, 0].astype(np.float16)
    return Fit(final | {"background": chosen.background}, held_out)


def _examples(lesson: Lesson, chosen: Chosen, is_used: np.ndarray, n_folds: int) -> Examples:
    contents, said = np.array(chosen.contents)[is_used], chosen.said[is_used]
    is_yes = said == Said.YES
    folds = np.where(is_yes, np.cumsum(is_yes), np.cumsum(~is_yes)) % n_folds
    if is_yes.sum() < LEAST_HELD_OUT:
        folds[is_yes] = -1  # Every fit sees them.
    marks = np.select([is_yes, said == Said.NO], [TAGGED, REJECTED]).astype(np.int8)
    drawn = [
        [0, row, *box]
        for row, content in enumerate(contents.tolist())
        for box in lesson.drawn.get(content, ())
    ]
    sparse = scipy.sparse.csr_array(marks[:, None])
    return Examples(contents, folds, sparse, np.reshape(drawn, (-1, 6)))
