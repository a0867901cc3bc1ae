"""The cascade's classifiers for one word and one view, fitted once for each fold and once on all.

Each function returns the weights, (n_fits, n_coordinates), and the scores, (n_fits, n_images).
"""

from dataclasses import dataclass

import numpy as np

from cmlmi_spark.features.patch_clusters import CLUSTERED, SHAPES, region_masks
from cmlmi_spark.features.regions import covered
from cmlmi_spark.models.learning.examples import REJECTED
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.learning.word_groups import Word
from cmlmi_spark.numerics.kernels import gaussian, squared_distances
from cmlmi_spark.numerics.misvm import Bags, fit_misvms
from cmlmi_spark.numerics.svm import class_costs, solve_kernel_svm
from cmlmi_spark.workspace.feature_store import Features, View


@dataclass(frozen=True)
class WordProblem:
    """Its images are the pool, and then the word's own examples from outside the pool."""

    labels: np.ndarray
    """1, -1, or 0 where an image's row says nothing of the word's field."""
    folds: np.ndarray
    rejected: np.ndarray
    """The images that a person rejected for this word in particular."""
    own_features: Features
    drawn: dict[int, np.ndarray]
    """The boxes that people drew, by image."""

    @classmethod
    def of(cls, job: Job, word: Word) -> "WordProblem":
        rows = np.concatenate([np.arange(job.n_pool), word.rows])
        marks = job.examples.marks[rows][:, [word.number]].toarray()[:, 0]
        labels = np.where(marks > 0, 1, -1).astype(np.float32)
        labels[(marks == 0) & job.examples.is_silent(rows, word.number)] = 0
        rejected = np.flatnonzero(marks == REJECTED)
        boxes = job.examples.boxes_of(word.number)
        has_boxes = np.flatnonzero(np.isin(rows, list(boxes)) & (marks > 0))
        drawn = {int(image): boxes[rows[image]] for image in has_boxes}
        return cls(labels, job.examples.folds[rows], rejected, word.features, drawn)

    def shapes(self, job: Job, images: np.ndarray) -> np.ndarray:
        """Of the clustered regions of some images, which are in order."""
        pool, own = job.pool["shapes"], images[images >= job.n_pool] - job.n_pool
        outside = self.own_features[SHAPES][own, 0] if len(own) else pool[:0]
        return np.concatenate([pool[images[images < job.n_pool]], outside])

    def may_show(self, job: Job, level: int, images: np.ndarray, n_regions: int) -> np.ndarray:
        """(n_images, n_regions): those that lie in a drawn box, or all if nobody drew one."""
        allowed = np.ones((len(images), n_regions), bool)
        for place in np.flatnonzero(np.isin(images, list(self.drawn))):
            shapes = self.shapes(job, images[place, None])[0] if level == CLUSTERED else None
            masks = region_masks(level, shapes, n_regions)
            boxes = tuple(map(tuple, self.drawn[images[place]].tolist()))
            inside = (masks * covered(boxes, *masks.shape[1:])).sum(axis=(1, 2))
            shares = inside / np.maximum(masks.sum(axis=(1, 2)), 1)
            allowed[place] = shares >= shares.max() / 2
        return allowed

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """Each image's score by the fit that did not see it. scores: (n_fits, n_images, ...)"""
        return scores[self.folds, np.arange(len(self.folds))]


def fit_image_svms(job: Job, problem: WordProblem, view: View) -> tuple[np.ndarray, np.ndarray]:
    settings, linear_weight = job.settings.cascade, job.settings.kernel.linear_weight
    shared, points = job.pool[f"{view}.gram"], job.pool[f"{view}.points"]
    own_points, own_expansions, own_rows = _own_kernel(job, problem, view)
    blocks = shared, own_rows, np.ascontiguousarray(own_rows[:, : len(shared)].T)

    def solve(fit: int, start: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        costs = class_costs(
            problem.labels * (problem.folds != fit), settings.cost, settings.balance
        )
        return solve_kernel_svm(*blocks, problem.labels, costs, *start)

    zeros = np.zeros_like(problem.labels)
    final = solve(job.fits[-1], (zeros, zeros))
    solutions = [*(solve(fold, final) for fold in job.fits[:-1]), final]
    coefficients, scores = map(np.array, zip(*solutions, strict=True))

    n_landmarks = own_expansions.shape[1]
    in_pool, own = coefficients[:, : len(shared)], coefficients[:, len(shared) :]
    on_landmarks = in_pool[:, :n_landmarks] + own @ own_expansions
    if len(shared) > n_landmarks:
        on_landmarks += in_pool[:, n_landmarks:] @ job.pool[f"{view}.expansions"]
    support = np.flatnonzero(in_pool.any(axis=0))
    on_features = linear_weight * (in_pool[:, support] @ points[support] + own @ own_points)
    bias = coefficients.sum(axis=1, keepdims=True)
    return np.hstack([on_landmarks, on_features, bias]), scores


def _own_kernel(
    job: Job, problem: WordProblem, view: View
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The word's own examples as points, as sums of landmarks, and as rows of the kernel."""
    landmarks, pool = job.basis.landmarks(view), job.pool[f"{view}.points"]
    if not problem.own_features:
        none = np.zeros((0, len(pool)), np.float32)
        return pool[:0], none[:, : len(landmarks)], none
    points = job.basis.points(view, problem.own_features[view])[:, 0]
    kernel = gaussian(squared_distances(points, landmarks), job.basis.gamma)
    expansions = kernel @ job.pool[f"{view}.inverse"]
    rows = np.hstack([kernel, kernel @ job.pool[f"{view}.expansions"].T, kernel @ expansions.T])
    rows += job.settings.kernel.linear_weight * np.hstack([points @ pool.T, points @ points.T]) + 1
    return points, expansions, rows


def fit_region_misvms(
    job: Job,
    problem: WordProblem,
    view: View,
    taken: np.ndarray,
    locators: np.ndarray | None = None,
    scored: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """taken: (n_fits, n_images), the images that each fit learns from.

    locators: (n_fits, n_dimensions), to choose the first witnesses. A small object is lost in its
    bag's mean, from which an MI-SVM otherwise starts.
    scored: (n_images,), those whose scores are wanted, if not all. The others get 0.
    """
    settings = job.settings.cascade
    pool = job.pool[f"{view}.embedding"]
    is_taken = taken.max(axis=0)
    scored = np.ones_like(is_taken) if scored is None else scored
    images = np.flatnonzero(is_taken | scored)
    regions, places = pool, images
    if problem.own_features:
        own = job.basis.embed_regions(view, job.basis.points(view, problem.own_features[view]))
        pooled = images[images < len(pool)]
        regions, places = np.empty((len(images), *pool.shape[1:]), "f4"), np.arange(len(images))
        np.take(pool, pooled, axis=0, out=regions[: len(pooled)], mode="clip")
        regions[len(pooled) :] = own[images[len(pooled) :] - len(pool)]
    every = bags_of(regions, places)
    bags = every.take(is_taken[images])
    allowed = problem.may_show(job, view.level, np.flatnonzero(is_taken), pool.shape[1])
    for bag in np.flatnonzero(~allowed.all(axis=1)).tolist():
        bags.narrow(bag, np.flatnonzero(allowed[bag]))
    cost = settings.cluster_cost if view.level == CLUSTERED else settings.region_cost
    labels = (problem.labels * taken)[:, is_taken]
    guides = None if locators is None else on_embedding(locators, pool.shape[2])
    weights = fit_misvms(bags, labels, cost, settings.balance, settings.max_rounds, guides)
    scores = np.zeros(taken.shape, np.float32)
    scores[:, scored] = every.take(scored[images]).scores(weights).max(axis=2)
    return weights, scores


def bags_of(regions: np.ndarray, images: np.ndarray) -> Bags:
    """regions: (n_images, n_regions, n_coordinates), of which `images` become the bags."""
    n_regions, n_coordinates = regions.shape[1:]
    members = images[:, None] * n_regions + np.arange(n_regions)
    return Bags(regions.reshape(-1, n_coordinates), members)


def on_embedding(weights: np.ndarray, n_coordinates: int) -> np.ndarray:
    """Weights for regions' points, padded to apply to their embeddings."""
    padded = np.zeros((len(weights), n_coordinates), np.float32)
    padded[:, -1 - weights.shape[1] : -1] = weights
    return padded
