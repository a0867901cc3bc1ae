"""One logistic model for all words, so that a word with two examples borrows from the rest.

How far each signal is trusted depends on the word's number of examples. A word with many of
them then corrects the result with a factor and an offset of its own.
"""

from typing import NamedTuple

import numpy as np

from cmlmi_spark.models.calibration.sample import Sample
from cmlmi_spark.numerics.logistic import fit_corrections, fit_logistic

PRIOR_STRENGTH = 0.3
CORRECTION_DEVIATIONS = (0.1, 0.3)
LEAST_FACTOR = 0.1
# Even odds at a cosine of 0.1, which is about where SigLIP puts them itself.
NAME_PRIOR = np.array([6.0, 0.0, -6.0])


class Calibration(NamedTuple):
    """For each fit, a word's logit is its intercept plus its slopes times the signals."""

    slopes: np.ndarray
    """(n_fits, n_signals, n_words)"""
    intercepts: np.ndarray
    """(n_fits, n_words)"""

    def logits(self, fits: np.ndarray, words: np.ndarray, signals: np.ndarray) -> np.ndarray:
        logits = self.intercepts[fits, words]
        for number, signal in enumerate(signals.T):
            logits += self.slopes[fits, number, words] * signal
        return logits


def calibrate(
    sample: Sample, folds: np.ndarray, counts: np.ndarray, priors: np.ndarray
) -> Calibration:
    """folds: (n_pairs,); counts, priors: (n_fits, n_words), of the examples that each fit saw."""
    # A fit that saw no example of a word says nothing about a model that has seen some.
    usable = counts[folds, sample.pairs.words] > 0
    pairs, weights, folds = sample.pairs.take(usable), sample.weights[usable], folds[usable]
    rarity = np.maximum(counts, 1) ** -0.25
    trust = np.stack([np.ones_like(rarity), rarity], axis=-1)
    base = np.concatenate([trust, np.log(priors / (1 - priors))[..., None]], axis=-1)

    def design(rows: slice) -> np.ndarray:
        places = folds[rows], pairs.words[rows]
        scaled = pairs.signals[rows, :, None] * trust[places][:, None, :]
        return np.hstack([scaled.reshape(len(scaled), -1), base[places]])

    # With next to no examples, the first signal's sign is still to be believed.
    prior = np.zeros(len(sample.names) * trust.shape[2] + base.shape[2])
    prior[[0, -1]] = 3, 0.5
    fitted = fit_logistic(design, pairs.is_tagged, weights, prior, PRIOR_STRENGTH)
    on_signals, on_base = np.split(fitted, [-base.shape[2]])
    slopes = np.einsum("fwt,st->fsw", trust, on_signals.reshape(len(sample.names), -1))
    shared = Calibration(slopes, base @ on_base)

    logits = shared.logits(folds, pairs.words, pairs.signals)
    factors, offsets = fit_corrections(
        logits, pairs.words, pairs.is_tagged, weights, counts.shape[1], CORRECTION_DEVIATIONS
    )
    factors = np.maximum(factors, LEAST_FACTOR)
    calibration = Calibration(shared.slopes * factors, shared.intercepts * factors + offsets)
    if (unseen := counts[-1] == 0).any():
        slopes, calibration.intercepts[:, unseen] = _by_name_alone(sample, counts[-1])
        calibration.slopes[:, :, unseen] = slopes[:, None]
    return calibration


def _by_name_alone(sample: Sample, counts: np.ndarray) -> tuple[np.ndarray, float]:
    """Slopes and an intercept for words with no example, from how the rarer words' names do."""
    is_rare = counts[sample.pairs.words] <= np.median(counts[counts > 0])
    columns = [sample.names.index(name) for name in ("name", "rivals of name")]
    matrix = np.column_stack([sample.pairs.signals[is_rare][:, columns], np.ones(is_rare.sum())])
    outcomes, weights = sample.pairs.is_tagged[is_rare], sample.weights[is_rare]
    fitted = fit_logistic(matrix.__getitem__, outcomes, weights, NAME_PRIOR, strength=1)
    slopes = np.zeros(len(sample.names))
    slopes[columns] = fitted[:-1]
    return slopes, fitted[-1]
