"""One logistic model for all words, so that a word with two examples borrows from the rest.

How far each signal is trusted depends on the word's number of examples. A word with many of
them then corrects the result with a factor and an offset of its own.

Leaving an image out makes its own words rarer, so with nothing to learn, held-out scores go against
the tags. A free fit would turn that round and call it skill. So the first signal's sign is never
fitted: where it shows no skill, or the fit goes against it, a word leans on that signal alone.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from cmlmi_spark.models.calibration.sample import Pairs, Sample
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.members.text import NAME
from cmlmi_spark.numerics.logistic import (
    Terms,
    fit_corrections,
    fit_logistic,
    logistic_terms,
    newton,
)

PRIOR_STRENGTH = 0.3
CORRECTION_DEVIATIONS = (0.1, 0.3)
LEAST_FACTOR = 0.1
FIRST_SLOPE = 3
# In standard errors. Words that exclude each other count the same luck twice.
LEAST_SKILL = 3
# Without skill, held-out images' logits deviate from the prior's by at most this.
UNSKILLED_DEVIATION = 0.3
PICTURE = "picture"
# The signals of a word with no example, and their prior slopes. Even odds at a cosine of 0.1 are
# about where SigLIP puts them itself.
NAME_SLOPES = {"name": 6, "rivals of name": 0, PICTURE: 1, NAME: 1, f"{NAME}, cubed": 4}
NAME_INTERCEPT = -6

Regression = tuple[Callable[[slice], np.ndarray], np.ndarray, np.ndarray]
"""A design, its outcomes and their weights."""
Total = Callable[[Callable[[Sample], Terms]], Terms]
"""Adds up a function of each block of a sample."""


class Frequencies(NamedTuple):
    """Of the examples that each fit saw."""

    counts: np.ndarray
    """(n_fits, n_words): how many have the word."""
    n_images: np.ndarray
    """(n_fits, 1)"""

    @classmethod
    def of(cls, job: Job) -> "Frequencies":
        counts = [job.examples.counts(without_fold=fit) for fit in job.fits]
        n_images = [[np.sum(job.examples.folds != fit)] for fit in job.fits]
        return cls(np.array(counts, np.int32), np.array(n_images, np.int32))

    @property
    def priors(self) -> np.ndarray:
        return np.maximum(self.counts, 1) / (self.n_images + 2)

    @property
    def traits(self) -> np.ndarray:
        """(n_fits, n_words, 3): a constant, the word's rarity, and its prior's logit."""
        rarity, priors = np.maximum(self.counts, 1) ** -0.25, self.priors
        return np.stack([np.ones_like(rarity), rarity, logit(priors)], axis=-1)


class Pooled(NamedTuple):
    """What all words share."""

    coefficients: np.ndarray
    """Each signal's on a constant and on the rarity; then those of the word's traits alone."""
    by_name: np.ndarray | None
    """For words with no example: the slopes of the signals in NAME_SLOPES, and an intercept."""
    has_skill: bool
    """Whether the first signal goes with held-out tags more than chance would."""


class Calibration(NamedTuple):
    """For each fit, a word's logit is its intercept plus its slopes times the signals."""

    slopes: np.ndarray
    """(n_fits, n_signals, n_words)"""
    intercepts: np.ndarray
    """(n_fits, n_words)"""

    def logits(self, fits: np.ndarray, words: np.ndarray, signals: np.ndarray) -> np.ndarray:
        slopes = np.ascontiguousarray(self.slopes.transpose(0, 2, 1))[fits, words]
        return self.intercepts[fits, words] + np.einsum("ps,ps->p", slopes, signals)


def fit_pooled(sample: Sample, frequencies: Frequencies, total: Total | None = None) -> Pooled:
    """With `total`, `sample` is a thinned copy of the blocks, and gives only the start."""

    def fit(
        regression: Callable[[Sample], Regression], prior: np.ndarray, strength: float
    ) -> np.ndarray:
        start = fit_logistic(*regression(sample), prior, strength)
        if total is None:
            return start
        return newton(lambda it: total(partial(_terms, regression, it)), start, prior, strength)

    # With next to no examples, the first signal's sign is still to be believed.
    prior = np.zeros(2 * len(sample.names) + 3)
    prior[[0, -1]] = FIRST_SLOPE, 0.5
    coefficients = fit(partial(_on_signals, frequencies, len(sample.names)), prior, PRIOR_STRENGTH)
    by_name = None
    if not frequencies.counts[-1].all():
        slopes = [NAME_SLOPES[it] for it in sample.names if it in NAME_SLOPES]
        prior = np.append(slopes, 0 if PICTURE in sample.names else NAME_INTERCEPT)
        by_name = fit(partial(_on_names, frequencies.counts[-1], len(sample.names)), prior, 1)
    return Pooled(coefficients, by_name, _has_skill(_usable(sample.pairs, frequencies)))


def calibrate(
    sample: Sample, frequencies: Frequencies, pooled: Pooled, words: range
) -> Calibration:
    """Of `words` alone, whose pairs `sample` holds."""
    pairs = _usable(sample.pairs, frequencies)
    own = frequencies._replace(counts=frequencies.counts[:, words.start : words.stop])
    on_signals, on_traits = np.split(pooled.coefficients, [-3])
    slopes = np.einsum("fwt,st->fsw", own.traits[..., :2], on_signals.reshape(-1, 2))
    shared, columns = Calibration(slopes, own.traits @ on_traits), pairs.words - words.start

    logits = shared.logits(pairs.folds, columns, pairs.signals)
    factors, offsets = fit_corrections(
        logits, columns, pairs.is_tagged, pairs.weights, len(words), CORRECTION_DEVIATIONS
    )
    factors = np.maximum(factors, LEAST_FACTOR)
    calibration = Calibration(shared.slopes * factors, shared.intercepts * factors + offsets)

    mean = _mean_by_word(pairs, columns, len(words))
    centres = mean(pairs.signals[:, 0])
    gaps = pairs.signals[:, 0] - centres[columns]
    agreement = mean(gaps * calibration.logits(np.full_like(columns, -1), columns, pairs.signals))
    is_plain = (agreement < 0) | (not pooled.has_skill)
    slope = np.minimum(UNSKILLED_DEVIATION / np.sqrt(mean(gaps**2) + 1e-12), FIRST_SLOPE)
    calibration.slopes[:, :, is_plain] = 0
    calibration.slopes[:, 0, is_plain] = slope[is_plain]
    calibration.intercepts[:, is_plain] = (logit(own.priors[-1]) - slope * centres)[is_plain]

    if pooled.by_name is not None:
        slopes, is_unseen = np.zeros(len(sample.names)), own.counts[-1] == 0
        slopes[np.isin(sample.names, list(NAME_SLOPES))] = pooled.by_name[:-1]
        calibration.slopes[:, :, is_unseen] = slopes[:, None]
        calibration.intercepts[:, is_unseen] = pooled.by_name[-1]
    return calibration


def _has_skill(pairs: Pairs) -> bool:
    """A score test of the first signal, within each word."""
    mean = _mean_by_word(pairs, pairs.words, 0)
    shares, first = mean(pairs.is_tagged)[pairs.words], pairs.signals[:, 0]
    gaps = pairs.weights * (first - mean(first)[pairs.words])
    variance = (shares * (1 - shares)) @ gaps**2
    return bool(gaps @ (pairs.is_tagged - shares) > LEAST_SKILL * np.sqrt(max(variance, 1e-12)))


def _mean_by_word(
    pairs: Pairs, columns: np.ndarray, n_words: int
) -> Callable[[np.ndarray], np.ndarray]:
    totals = np.maximum(np.bincount(columns, pairs.weights, n_words), 1)
    return lambda values: np.bincount(columns, pairs.weights * values, n_words) / totals


def _terms(regression: Callable[[Sample], Regression], at: np.ndarray, sample: Sample) -> Terms:
    return logistic_terms(*regression(sample), at)


def _usable(pairs: Pairs, frequencies: Frequencies) -> Pairs:
    """A fit that saw no example of a word says nothing about a model that has seen some."""
    is_usable = frequencies.counts[pairs.folds, pairs.words] > 0
    return pairs if is_usable.all() else pairs.take(is_usable)


def _on_signals(frequencies: Frequencies, n_signals: int, sample: Sample) -> Regression:
    pairs, traits = _usable(sample.first_signals(n_signals).pairs, frequencies), frequencies.traits

    def design(rows: slice) -> np.ndarray:
        signals, own = pairs.signals[rows], traits[pairs.folds[rows], pairs.words[rows]]
        matrix = np.empty((len(own), 2 * n_signals + 3))
        matrix[:, :-3:2], matrix[:, 1:-3:2], matrix[:, -3:] = signals, signals * own[:, 1:2], own
        return matrix

    return design, pairs.is_tagged, pairs.weights


def _on_names(counts: np.ndarray, n_signals: int, sample: Sample) -> Regression:
    """A word with no example is taken to do as the rarer words' names do."""
    pairs = sample.pairs.take(counts[sample.pairs.words] <= np.median(counts[counts > 0]))
    signals = pairs.signals[:, np.flatnonzero(np.isin(sample.names[:n_signals], list(NAME_SLOPES)))]
    matrix = np.column_stack([signals, np.ones(len(signals))])
    return matrix.__getitem__, pairs.is_tagged, pairs.weights
