"""MI-SVM as a scikit-learn classifier."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_random_state, check_scalar, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from cmlmi_spark.numerics.kernels import gaussian, squared_distances, whitening
from cmlmi_spark.numerics.misvm import Bags, fit_misvms

INSTANCES_AT_ONCE = 4096


class MISVM(ClassifierMixin, BaseEstimator):
    """Classifies bags of instances: a bag is as positive as its best instance, its witness.

    X is a list of (n_instances, n_features) arrays of any lengths, or one 3-D array. Of the two
    classes, `classes_[1]` is the one whose bags hold a positive instance.

    Parameters
    ----------
    C : the cost of a bag on the wrong side of the margin. The classes weigh the same.
    kernel : "rbf" or "linear".
    gamma : of the RBF kernel: a number, or "scale" or "auto" as in `sklearn.svm.SVC`.
    n_landmarks : the RBF kernel is exact up to this many training instances. With more, it is
        approximated on a sample of this size.
    max_iter : how often the witnesses may be chosen anew.
    random_state : decides the sample of landmarks.
    """

    __module__ = "cmlmi_spark"  # The name that users' own pickles record.

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Literal["rbf", "linear"] = "rbf",
        gamma: float | Literal["scale", "auto"] = "scale",
        n_landmarks: int = 2000,
        max_iter: int = 50,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.gamma = gamma
        self.n_landmarks = n_landmarks
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Iterable[ArrayLike], y: ArrayLike) -> Self:
        self._check_params()
        instances, sizes = _stack(X)
        classes, is_positive = _two_classes(y)
        check_consistent_length(sizes, is_positive)

        # Far from the origin, float32 would lose the distances and the bias would be penalised.
        self._centre, self._landmarks = instances.mean(axis=0), None
        if self.kernel == "rbf":
            self._gamma = self._resolve_gamma(instances)
            self._landmarks = (self._sample(instances) - self._centre).astype(np.float32)
        points = self._expand(instances)
        if self._landmarks is not None:
            whiten = whitening(self._kernel(self._landmarks))
            points = points @ whiten
        weights, self._intercept = self._solve(points, sizes, is_positive)
        self._weights = weights if self._landmarks is None else whiten @ weights
        self.classes_, self.n_features_in_ = classes, instances.shape[1]
        return self

    def decision_function(self, X: Iterable[ArrayLike]) -> np.ndarray:
        """Each bag's best score, (n_bags,). Above 0 means `classes_[1]`."""
        return np.array([scores.max() for scores in self._instance_scores(X)])

    def predict(self, X: Iterable[ArrayLike]) -> np.ndarray:
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def witnesses(self, X: Iterable[ArrayLike]) -> np.ndarray:
        """The row of each bag that gives it its score, (n_bags,)."""
        return np.array([scores.argmax() for scores in self._instance_scores(X)])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.classifier_tags.multi_class = False
        return tags

    def _check_params(self) -> None:
        if self.kernel not in ("rbf", "linear"):
            raise ValueError(f"kernel must be 'rbf' or 'linear', not {self.kernel!r}.")
        if self.gamma not in ("scale", "auto") and not _is_positive_number(self.gamma):
            raise ValueError(f"gamma must be above 0, 'scale' or 'auto', not {self.gamma!r}.")
        if not _is_positive_number(self.C):
            raise ValueError(f"C must be a finite number above 0, not {self.C!r}.")
        check_scalar(self.n_landmarks, "n_landmarks", Integral, min_val=1)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)

    def _resolve_gamma(self, instances: np.ndarray) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        variance = instances.var() if self.gamma == "scale" else 1
        return 1 / (instances.shape[1] * float(variance or 1))

    def _sample(self, instances: np.ndarray) -> np.ndarray:
        if len(instances) <= self.n_landmarks:
            return instances
        random = check_random_state(self.random_state)
        return instances[random.choice(len(instances), self.n_landmarks, replace=False)]

    def _expand(self, instances: np.ndarray) -> np.ndarray:
        """What scores are linear in: the centred instances, or their kernel at the landmarks."""
        centred = (instances - self._centre).astype(np.float32)
        return centred if self._landmarks is None else self._kernel(centred)

    def _kernel(self, centred: np.ndarray) -> np.ndarray:
        assert self._landmarks is not None
        # With a large gamma, float32's error in a distance of 0 would make the kernel indefinite.
        distances = squared_distances(centred.astype(float), self._landmarks.astype(float))
        return gaussian(distances.astype(np.float32), self._gamma)

    def _solve(
        self, points: np.ndarray, sizes: np.ndarray, is_positive: np.ndarray
    ) -> tuple[np.ndarray, float]:
        # The bias is a constant feature. At the size of a typical point, it suits any units.
        constant = np.sqrt(np.einsum("ij,ij->i", points, points).mean()) or np.float32(1)
        bags = Bags.of(np.column_stack([points, np.full(len(points), constant)]), sizes)
        # The paper gives a negative bag one slack, not one for each instance, so they share its
        # cost. A balance of 1 then gives each class a total of C * n_bags / 2.
        cost = self.C * len(sizes) / 2 / max(is_positive.sum(), sizes[~is_positive].sum())
        [weights] = fit_misvms(bags, np.where([is_positive], 1, -1), cost, 1.0, self.max_iter)
        return weights[:-1], float(weights[-1] * constant)

    def _instance_scores(self, X: Iterable[ArrayLike]) -> list[np.ndarray]:
        check_is_fitted(self, "classes_")
        instances, sizes = _stack(X)
        if instances.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {instances.shape[1]} features, but MISVM was fitted on "
                f"{self.n_features_in_}."
            )
        batches = np.split(instances, range(INSTANCES_AT_ONCE, len(instances), INSTANCES_AT_ONCE))
        scores = np.concatenate([self._expand(it) @ self._weights for it in batches], dtype=float)
        return np.split(scores + self._intercept, np.cumsum(sizes)[:-1])


def _stack(X: Iterable[ArrayLike]) -> tuple[np.ndarray, np.ndarray]:
    """The instances, bag by bag, (n_instances, n_features); and the bags' sizes."""
    bags = [np.asarray(bag) for bag in X]
    if not bags:
        raise ValueError("X holds no bags.")
    for number, bag in enumerate(bags):
        if bag.ndim != 2 or not len(bag):
            raise ValueError(
                f"Bag {number} has shape {bag.shape}: X must be a list of dense 2-D arrays, or a "
                "3-D array, with a row for each instance and at least one in every bag."
            )
        if bag.shape[1] != bags[0].shape[1]:
            raise ValueError(
                f"Bag {number} has {bag.shape[1]} features, but bag 0 has {bags[0].shape[1]}."
            )
    instances = check_array(np.concatenate(bags), dtype=np.float64, input_name="X")
    return instances, np.array([len(bag) for bag in bags])


def _two_classes(y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and whether each bag has the second."""
    labels = column_or_1d(y, warn=True)
    check_classification_targets(labels)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) != 2:
        raise ValueError(f"MISVM needs bags of exactly two classes, and y has {len(classes)}.")
    return classes, codes == 1


def _is_positive_number(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < np.inf
