"""Algorithm 1 of the cascade's paper, for one word."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby

import numpy as np
from scipy.optimize import nnls

from cmlmi_spark.features.patch_clusters import CLUSTERED, SHAPES
from cmlmi_spark.models.boxes import smoothing
from cmlmi_spark.models.learning.example_shards import ShardExamples
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.learning.word_groups import Word, WordFits, WordLearner, train_words
from cmlmi_spark.models.members.locator import (
    Positives,
    finest_regions,
    fit_locators,
    pool_regions,
    prepare_locators,
    without_salience,
)
from cmlmi_spark.models.members.weak_classifiers import (
    WordProblem,
    bags_of,
    fit_image_svms,
    fit_region_misvms,
    on_embedding,
)
from cmlmi_spark.numerics.seeds import generator
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.feature_store import View

# What a word with too few examples to judge by gives to the levels before the newest.
EARLIER_SHARE = 0.8
LEAST_EARLIER_SHARE = 0.01
USUAL_IMAGES = 200
# At level 4, a pool with so many negatives is sampled, and a rare word draws fewer bags from it.
MANY_NEGATIVES, SAMPLED_NEGATIVES = 2000, 200
LEAST_BAGS, BAGS_A_POSITIVE = 60, 2


def train_cascades(
    job: Job, runner: Runner, pieces: Sequence[ShardExamples], views: list[View]
) -> None:
    if _has_locator(job, views) and "locator" not in job.pool:
        runner.map("Measuring the regions", partial(prepare_locators, job), [finest_regions(views)])
    learner = WordLearner("cascade", views, partial(fit_cascade, views), job.n_pool)
    train_words("Training cascades", job, runner, pieces, learner)


def fit_cascade(views: Sequence[View], job: Job, word: Word) -> WordFits:
    """Each fit ranks and draws negatives by its own scores.

    A shared draw would favour negatives that look like a fold's held-out positives, and so
    make the finer levels score those positives lower than they would a new image.
    """
    settings = job.settings.cascade
    problem = WordProblem.of(job, word)
    labels = problem.labels
    is_seen = problem.folds != np.array(job.fits)[:, None]
    n_positive = int((labels > 0).sum())
    trust = n_positive / (n_positive + settings.prior_examples)

    theta = np.ones(is_seen.shape)
    scores: np.ndarray | None = None
    alphas = np.zeros(0)
    has_locator = _has_locator(job, views)
    weights = _locators(job, problem, finest_regions(views), is_seen) if has_locator else {}
    for level, at_level in groupby(
        (it for it in views if it != SHAPES), key=lambda view: view.level
    ):
        counts = _sample(labels, job.n_pool) if level == CLUSTERED else np.abs(labels)
        if level == 1:
            fit_view = partial(fit_image_svms, job, problem)
        else:
            n_bags = settings.negative_bags
            if counts.max() > 1:
                n_bags = min(n_bags, LEAST_BAGS + BAGS_A_POSITIVE * n_positive)
            taken = _bags(job, problem, theta, is_seen, n_bags, f"{word.name}@{level}")
            fit_view = partial(fit_region_misvms, job, problem, taken=taken)
            if level == CLUSTERED:
                locators = weights.get("cascade.locator")
                fit_view = partial(fit_view, locators=locators, scored=counts > 0)
        columns = [] if scores is None else [scores]
        for view in at_level:
            weights[f"cascade.{view}"], view_scores = fit_view(view)
            columns.append(view_scores)
        stacked = np.stack(columns, axis=-1)
        shares = fuse(problem.held_out(stacked), labels, scores is not None, trust, counts)
        alphas = shares if scores is None else np.concatenate([alphas * shares[0], shares[1:]])
        scores = stacked @ shares
        is_ranked = settings.negatives == "rank" and level != CLUSTERED
        for fit, seen in enumerate(is_seen if is_ranked else ()):
            place = fit, seen & (labels < 0)
            theta[place] = reweight_by_rank(theta[place], scores[fit, seen], labels[seen] < 0)
    shared = {"cascade.alphas": alphas[None].astype(np.float32)}
    return [{name: it[fit, None] for name, it in weights.items()} | shared for fit in job.fits]


def _bags(
    job: Job, problem: WordProblem, theta: np.ndarray, is_seen: np.ndarray, count: int, name: str
) -> np.ndarray:
    """Which images each fit's MI-SVMs learn from. All fits draw with the same luck."""
    taken = np.zeros_like(is_seen)
    for own, weights, seen in zip(taken, theta, is_seen, strict=True):
        order = draw(weights, len(weights), generator(job.settings.seed, name))
        own[order[(seen & (problem.labels < 0))[order]][:count]] = True
        own[_positives(problem, seen, job.settings.cascade.positive_bags)] = True
    taken[:, problem.rejected] = True
    return taken & is_seen


def _sample(labels: np.ndarray, n_pool: int) -> np.ndarray:
    """How many images each stands for in the last level's share, which is all its scores decide.

    A large pool is in random order, so its first negatives do for the rest.
    """
    counts = np.abs(labels)
    negatives = np.flatnonzero(labels[:n_pool] < 0)
    if len(negatives) > MANY_NEGATIVES:
        counts[negatives] = len(negatives) / SAMPLED_NEGATIVES
        counts[negatives[SAMPLED_NEGATIVES:]] = 0
    return counts


def _has_locator(job: Job, views: Sequence[View]) -> bool:
    return job.settings.cascade.boxes == "locator" and bool(finest_regions(views))


def _positives(problem: WordProblem, among: np.ndarray, count: int) -> np.ndarray:
    """Those with drawn boxes come first, since they teach most."""
    images = np.flatnonzero(among & (problem.labels > 0))
    return images[np.argsort(~np.isin(images, list(problem.drawn)), kind="stable")][:count]


def _locators(
    job: Job, problem: WordProblem, views: Sequence[View], is_seen: np.ndarray
) -> dict[str, np.ndarray]:
    """Each fit's locator, and the mean and deviation of its best score where the word is not."""
    images = np.sort(_positives(problem, is_seen[-1], job.settings.cascade.positive_bags))
    points = np.concatenate(pool_regions(job, views, images[images < job.n_pool]), axis=2)
    if len(own := images[images >= job.n_pool] - job.n_pool):
        blocks = [job.basis.points(it, problem.own_features[it][own]) for it in views]
        points = np.concatenate([points, np.concatenate(blocks, axis=2)])
    level, n_regions = views[0].level, points.shape[1]
    if level == CLUSTERED:
        values = job.basis.values(views[0], points)[:, :, :-1]
        shared = smoothing(values, problem.shapes(job, images))
    else:
        shared = np.tile(np.eye(n_regions, dtype=np.float32), (len(images), 1, 1))
    positives = Positives(points, shared, problem.may_show(job, level, images, n_regions))
    locators = fit_locators(job, views, positives, is_seen[:, images])
    others = np.argsort(problem.labels[: job.n_pool], kind="stable")[:USUAL_IMAGES]
    others = others[problem.labels[others] == problem.labels[others[0]]]
    weights = without_salience(job.basis, views, [locators])
    scores = np.float32(0)
    for view in views:
        regions = job.pool[f"{view}.embedding"]
        own, weights = np.split(weights, [len(job.basis.arrays[f"{view}.scale"])], axis=1)
        scores = scores + bags_of(regions, others).scores(on_embedding(own, regions.shape[2]))
    best = scores.max(axis=2)
    scales = np.column_stack([best.mean(axis=1), np.maximum(best.std(axis=1), 0.1)])
    return {"cascade.locator": locators, "cascade.locator-scale": scales}


def draw(theta: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Sample without replacement in proportion to `theta` (line 7), by exponential races."""
    return np.argsort(random.exponential(size=len(theta)) / theta)[:count]


def reweight_by_rank(theta: np.ndarray, scores: np.ndarray, is_negative: np.ndarray) -> np.ndarray:
    """Lines 18-19: divide each negative's weight by its place among all the scores.

    theta: (n_negatives,); scores, is_negative: (n_images,)
    """
    ranks = np.empty(len(scores))
    ranks[np.argsort(-scores, kind="stable")] = np.arange(1, len(scores) + 1)
    theta = theta / ranks[is_negative]
    return theta / theta.sum()


def fuse(
    scores: np.ndarray,
    labels: np.ndarray,
    has_earlier: bool,
    trust: float,
    counts: np.ndarray | None = None,
) -> np.ndarray:
    """Lines 11-12: least squares with no negative weight, as shares that sum to 1.

    Shares keep the result a margin, which one calibration can serve for every word; that
    calibration also takes the place of the intercept. A rare word leans on default shares.

    scores: (n_images, n_classifiers), with the earlier levels' first if `has_earlier`.
    counts: (n_images,), how many images each stands for.
    """
    n_new = scores.shape[1] - has_earlier
    default = np.full(scores.shape[1], (1 - EARLIER_SHARE * has_earlier) / n_new)
    if has_earlier:
        default[0] = EARLIER_SHARE
    table = np.column_stack([scores, labels])
    table = table - np.average(table, axis=0, weights=counts)
    if counts is not None:
        table *= np.sqrt(counts)[:, None]
    fitted = nnls(table[:, :-1], table[:, -1])[0]
    if fitted.sum() < 1e-6:
        return default
    shares = trust * fitted / fitted.sum() + (1 - trust) * default
    if has_earlier:
        shares[0] = max(shares[0], LEAST_EARLIER_SHARE)
    return shares / shares.sum()
