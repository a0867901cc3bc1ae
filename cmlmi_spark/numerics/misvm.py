"""MI-SVM (Andrews, Tsochantaridis and Hofmann): a bag is as positive as its best instance.

Reading the instances is most of the work, so several fits go in step and share each reading.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy

from cmlmi_spark.numerics.svm import LINEAR_TOLERANCE, class_costs, score_rows, solve_linear_svm

NEAR_THE_MARGIN = -1.15
"""Few negatives score higher, and no other has a say in the solution."""


@dataclass(frozen=True)
class Bags:
    points: np.ndarray
    """(n_points, n_dimensions), which are read where they lie. Some may be in no bag."""
    members: np.ndarray
    """(n_bags, largest bag) rows of `points`; a smaller bag repeats its last."""

    @classmethod
    def of(cls, instances: np.ndarray, sizes: np.ndarray) -> "Bags":
        """From instances that come bag by bag."""
        places = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
        return cls(
            np.ascontiguousarray(instances, "f4"), (np.cumsum(sizes) - sizes)[:, None] + places
        )

    @property
    def is_distinct(self) -> np.ndarray:
        """Which of `members` are no repeats."""
        return np.diff(self.members, axis=1, prepend=-1) != 0

    def take(self, bags: np.ndarray) -> "Bags":
        return Bags(self.points, self.members[bags])

    def narrow(self, bag: int, places: np.ndarray) -> None:
        """Leave a bag only some of its instances, among which its witness is known to be."""
        rows = self.members[bag, places]
        self.members[bag], self.members[bag, : len(rows)] = rows[-1], rows

    def means(self) -> np.ndarray:
        sizes = self.is_distinct.sum(axis=1)
        rows = self.members[self.is_distinct]
        shares = np.repeat(1 / sizes, sizes).astype(np.float32), rows, np.append(0, sizes.cumsum())
        return scipy.sparse.csr_array(shares, (len(sizes), len(self.points))) @ self.points

    def scores(self, weights: np.ndarray) -> np.ndarray:
        """(n_fits, n_bags, largest bag). weights: (n_fits, n_dimensions)"""
        scores = score_rows(self.points, self.members.ravel(), weights)
        return scores.reshape(len(weights), *self.members.shape)


def fit_misvms(
    bags: Bags,
    labels: np.ndarray,
    cost: float,
    balance: float,
    max_rounds: int,
    guides: np.ndarray | None = None,
) -> np.ndarray:
    """Fit, choose each positive bag's witness anew, and repeat until no witness changes.

    A fit takes only the negatives near its margin. The others are checked after its first solution,
    and whenever its witnesses have settled, and join in if they must.

    labels: (n_fits, n_bags) of 1, -1, and 0 for the bags that take no part in a fit.
    guides: weights that choose each bag's first instance. Without them, an SVM of the positive
    bags' means does. Those and the result are (n_fits, n_dimensions).
    """
    is_positive = labels.max(axis=0) > 0
    positives, negatives = bags.take(is_positive), bags.take(~is_positive)
    fits = [
        _Fit(positives, negatives, it[is_positive] > 0, it[~is_positive] < 0, cost, balance)
        for it in labels
    ]
    if guides is None:
        means = positives.means()
        guides = np.array([fit.svm_of_means(means) for fit in fits])
    for fit, *scores in zip(fits, positives.scores(guides), negatives.scores(guides), strict=True):
        fit.start(*scores)
        fit.solve()

    def scored(some: Bags, chosen: list[_Fit]) -> Iterable[tuple[_Fit, np.ndarray]]:
        return zip(chosen, some.scores(np.array([it.weights for it in chosen])), strict=True)

    for fit, new in scored(negatives, fits):
        fit.admit(new)
    unchecked = fits
    while moving := unchecked:
        while moving:
            for fit in moving:
                fit.solve()
            moving = [it for it, new in scored(positives, moving) if it.reselect(new, max_rounds)]
        unchecked = [it for it, new in scored(negatives, unchecked) if it.admit(new)]
    return np.array([fit.weights for fit in fits])


class _Fit:
    """The instances that one SVM takes just now, and its solution for them."""

    weights: np.ndarray

    def __init__(
        self,
        positives: Bags,
        negatives: Bags,
        sees_positive: np.ndarray,
        sees_negative: np.ndarray,
        cost: float,
        balance: float,
    ) -> None:
        self._points = positives.points
        self._n_rounds = 0
        self._sees_positive, self._sees_negative = sees_positive, sees_negative
        self._candidates = positives.members[sees_positive]
        self._is_negative = negatives.is_distinct & sees_negative[:, None]
        self._n_positive = len(self._candidates)
        self._rows = np.append(self._candidates[:, 0], negatives.members[self._is_negative])
        self._signs = np.where(np.arange(len(self._rows)) < self._n_positive, 1, -1).astype("f4")
        self._costs = class_costs(self._signs, cost, balance)
        self._alphas = np.zeros_like(self._signs)
        self._taken = np.arange(len(self._rows))

    def svm_of_means(self, means: np.ndarray) -> np.ndarray:
        negatives = self._points[self._rows[self._n_positive :]]
        points = np.vstack([means[self._sees_positive], negatives])
        return solve_linear_svm(points, self._taken, self._signs, self._costs, self._alphas)

    def start(self, of_positives: np.ndarray, of_negatives: np.ndarray) -> None:
        self._rows[: self._n_positive] = self._witnesses(of_positives)
        self._take((of_negatives == of_negatives.max(axis=1, keepdims=True))[self._is_negative])

    def solve(self) -> None:
        rows, signs, costs, alphas = (
            it[self._taken] for it in (self._rows, self._signs, self._costs, self._alphas)
        )
        self.weights = solve_linear_svm(self._points, rows, signs, costs, alphas)
        self._alphas[self._taken] = alphas

    def reselect(self, scores: np.ndarray, max_rounds: int) -> bool:
        """Whether any witness has changed."""
        witnesses = self._witnesses(scores)
        earlier = self._rows[: self._n_positive]
        if self._n_rounds >= max_rounds or np.array_equal(witnesses, earlier):
            return False
        earlier[:] = witnesses
        self._n_rounds = self._n_rounds + 1
        return True

    def admit(self, scores: np.ndarray) -> bool:
        """Whether any negative that was left out lies inside the margin."""
        scores = scores[self._is_negative]
        is_inside = scores > LINEAR_TOLERANCE - 1
        is_inside[self._taken[self._n_positive :] - self._n_positive] = False
        is_near = scores > NEAR_THE_MARGIN
        # An early solution lets thousands in, which the highest few will push out again.
        if is_near.sum() > (room := len(self._taken)):
            is_near = scores >= np.partition(scores, -room)[-room]
            is_near[np.where(is_inside, scores, -np.inf).argmax()] = True
        self._take(is_near)
        return bool(is_inside.any())

    def _witnesses(self, scores: np.ndarray) -> np.ndarray:
        best = scores[self._sees_positive].argmax(axis=1)
        return self._candidates[np.arange(self._n_positive), best]

    def _take(self, is_near: np.ndarray) -> None:
        is_taken = self._alphas > 0
        is_taken[: self._n_positive] = True
        is_taken[self._n_positive :] |= is_near
        self._taken = np.flatnonzero(is_taken)
