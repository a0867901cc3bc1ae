"""EM for one image's Gaussian mixture, and hierarchical EM for a mixture of such mixtures."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cmlmi_spark.numerics.gaussians import Gaussians

# Below this, exp gives denormal floats, which slow a matrix product a hundredfold.
LOWEST_LOG = -40.0
K_MEANS_STEPS = 3


class Mixture(NamedTuple):
    weights: np.ndarray
    """(n_components,)"""
    moments: np.ndarray
    """(n_components, n_statistics)"""

    def coefficients(self, family: Gaussians) -> np.ndarray:
        """As `Gaussians.coefficients`, with each component's weight counted in."""
        coefficients = family.coefficients(self.moments)
        coefficients[:, 0] += np.log(self.weights)
        return coefficients

    def packed(self) -> np.ndarray:
        """One vector, with each weight in place of its component's constant moment."""
        return np.hstack([self.weights[:, None], self.moments[:, 1:]]).ravel()

    @classmethod
    def unpack(cls, packed: np.ndarray, family: Gaussians) -> "Mixture":
        """The components of any number of packed mixtures, one after another."""
        moments = packed.reshape(-1, family.n_statistics).copy()
        weights = moments[:, 0].copy()
        moments[:, 0] = 1
        return cls(weights, moments)


def fit_mixture(
    samples: np.ndarray,
    family: Gaussians,
    n_components: int,
    schedule: tuple[tuple[int, int], ...],
    to_cluster: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Mixture:
    """EM that takes its early steps, which move far, on a few of the samples.

    samples: (n_dimensions, n_samples); schedule: (stride through the samples, steps) pairs;
    to_cluster: the form of the samples in which k-means finds the start.
    """
    points = to_cluster(samples[:, :: schedule[0][0]]).T
    responsibilities = _clusters(points, n_components, np.random.default_rng(0))
    mixture = None
    for stride, n_steps in schedule:
        statistics = family.statistics(samples[:, ::stride])
        mixture = mixture or _maximise(responsibilities, statistics, family)
        for _ in range(n_steps):
            responsibilities = softmax(mixture.coefficients(family) @ statistics)
            mixture = _maximise(responsibilities, statistics, family)
    assert mixture is not None
    return mixture


def reduce_mixtures(
    components: Mixture,
    family: Gaussians,
    n_components: int,
    virtual_samples: float,
    n_steps: int,
    random: np.random.Generator,
) -> Mixture:
    """Hierarchical EM: a class density from its images' components."""
    if len(components.weights) <= n_components:
        return Mixture(components.weights / components.weights.sum(), components.moments)
    responsibilities = _clusters(family.means(components.moments), n_components, random)
    density = _pool(responsibilities, components)
    for _ in range(n_steps):
        density = hierarchical_step(density, components, family, virtual_samples)
    return density


def hierarchical_step(
    density: Mixture, components: Mixture, family: Gaussians, virtual_samples: float
) -> Mixture:
    """Equations 11 to 14; `virtual_samples` is their N."""
    log_bracket = family.coefficients(density.moments) @ components.moments.T
    log_bracket *= components.weights * virtual_samples
    log_bracket += np.log(density.weights)[:, None]
    return _pool(softmax(log_bracket), components)


def softmax(logs: np.ndarray) -> np.ndarray:
    """Over the first axis, in place."""
    logs -= logs.max(axis=0)
    np.exp(np.maximum(logs, LOWEST_LOG, out=logs), out=logs)
    logs /= logs.sum(axis=0)
    return logs


def _pool(responsibilities: np.ndarray, components: Mixture) -> Mixture:
    """Equations 13 and 14 are together one weighted mean of moments."""
    sums = (responsibilities * components.weights) @ components.moments
    return Mixture(responsibilities.mean(axis=1), sums / sums[:, :1])


def _maximise(responsibilities: np.ndarray, statistics: np.ndarray, family: Gaussians) -> Mixture:
    sums = responsibilities @ statistics.T
    weights = np.maximum(sums[:, 0] / statistics.shape[1], 1e-8)
    return Mixture(weights, family.floored(sums / sums[:, :1]))


def _clusters(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """A few steps of k-means++, as (count, n_points) responsibilities.

    scikit-learn's takes longer to import than tagging an image does.
    """
    points = points - points.mean(axis=0)
    norms = np.einsum("ij,ij->i", points, points)
    distances = np.empty((count, len(points)), points.dtype)
    nearest = np.ones(len(points))
    for seed, draw in enumerate(random.random(count)):
        cumulative = np.cumsum(nearest)
        chosen = min(int(np.searchsorted(cumulative, draw * cumulative[-1])), len(points) - 1)
        distances[seed] = np.maximum(norms + norms[chosen] - 2 * (points @ points[chosen]), 0)
        nearest = np.minimum(nearest, distances[seed]) if seed else distances[seed]
    for _ in range(K_MEANS_STEPS):
        members = _nearest(distances)
        centres = members @ points / members.sum(axis=1, keepdims=True)
        distances = np.square(centres).sum(axis=1)[:, None] - 2 * centres @ points.T
    return _nearest(distances)


def _nearest(distances: np.ndarray) -> np.ndarray:
    # A centre that wins no point becomes the mean of all, with no weight to speak of.
    responsibilities = np.full(distances.shape, 1e-10, distances.dtype)
    responsibilities[distances.argmin(axis=0), np.arange(distances.shape[1])] = 1
    return responsibilities
