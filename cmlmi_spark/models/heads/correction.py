"""What answers add to a word's starting logit. With no answers, it is nothing."""

from typing import NamedTuple

import numpy as np
import scipy

from cmlmi_spark.numerics.logistic import fit_logistic, held_out_logits

SKETCHES_AT_ONCE = 4096
# With so many answers of the rarer kind, a word's count is half free to move.
EVEN_ANSWERS = 3
OFFSET_DEVIATION, FACTOR_DEVIATION = 1.4, 0.2
LEAST_FACTOR = 0.25


class Scored(NamedTuple):
    """Some images, as a word's start sees them."""

    sketches: np.ndarray
    logits: np.ndarray


class Correction(NamedTuple):
    factor: np.ndarray
    """On the starting logit."""
    added: np.ndarray
    """(n_bytes + 1,): a linear score of the image's sketch."""

    def logits(self, images: Scored) -> np.ndarray:
        return self.factor * images.logits + linear_scores(self.added, images.sketches)


def fit_correction(
    answered: Scored,
    is_yes: np.ndarray,
    weights: np.ndarray,
    axes: np.ndarray,
    unanswered: list[Scored],
) -> tuple[Correction, np.ndarray]:
    """A logistic regression on top of the start. Also each answer's logit by a fit without it.

    axes: (n_bytes, n_axes), along each of which the start may be wrong by about one logit.

    People volunteer yeses, or point out only mistakes, so answers of one kind say which images
    have the word and not how many. The expected count is then kept in each of the `unanswered`
    samples, or lowered. It is freed as answers of both kinds come in.
    """
    # The fit lies among the answers' own directions, and there are often only a few.
    axes = axes @ np.linalg.qr((answered.sketches @ axes).T)[0]
    n_rarer = min(is_yes.sum(), (~is_yes).sum())
    freedom = n_rarer / (n_rarer + EVEN_ANSWERS)
    # Every coefficient has a prior deviation of 1.
    of_offset, of_factor = np.sqrt(freedom) * np.array([OFFSET_DEVIATION, FACTOR_DEVIATION]) + 1e-4
    others = np.full(len(is_yes), of_offset), of_factor * answered.logits
    design = np.column_stack([answered.sketches @ axes, *others])
    prior = np.append(np.zeros(design.shape[1] - 1), 1 / of_factor)
    fitted = fit_logistic(design.__getitem__, is_yes, weights, prior, 1)

    added = np.append(axes @ fitted[:-2], of_offset * fitted[-2])
    correction = Correction(np.maximum(of_factor * fitted[-1], LEAST_FACTOR), added)
    samples = (it for it in unanswered if len(it.logits))
    shifts = (_shift_keeping_count(it.logits, correction.logits(it)) for it in samples)
    added[-1] += (shift := (1 - freedom) * min(shifts, default=0))
    return correction, held_out_logits(design, is_yes, weights, fitted) + shift


def linear_scores(weights: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    """In float64, so that no size of batch moves an image across a bar."""
    scores = np.empty(len(sketches))
    for start in range(0, len(sketches), SKETCHES_AT_ONCE):
        rows = slice(start, start + SKETCHES_AT_ONCE)
        scores[rows] = sketches[rows].astype(np.float64) @ weights[:-1]
    return scores + weights[-1]


def _shift_keeping_count(before: np.ndarray, after: np.ndarray) -> float:
    def log_count(logits: np.ndarray) -> float:
        return scipy.special.logsumexp(scipy.special.log_expit(logits))

    wanted, moves = log_count(before.astype(np.float64)), before - after
    bounds = moves.min() - 1, moves.max() + 1
    return scipy.optimize.brentq(lambda shift: log_count(after + shift) - wanted, *bounds)
