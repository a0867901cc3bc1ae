"""Gaussians as an exponential family, so that each half of an EM step is one matrix product.

A Gaussian is held as its moments: the mean of its sufficient statistics, [1, x, x x'].
A log density is linear in those statistics, and so is its expectation under another Gaussian.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Gaussians:
    """The Gaussians of one dimension, with diagonal or full covariances."""

    n_dimensions: int
    full: bool
    variance_floor: float

    @cached_property
    def pairs(self) -> tuple[np.ndarray, ...]:
        """The two dimensions of each second moment."""
        diagonal = np.arange(self.n_dimensions)
        return np.triu_indices(self.n_dimensions) if self.full else (diagonal, diagonal)

    @property
    def n_statistics(self) -> int:
        return 1 + self.n_dimensions + len(self.pairs[0])

    def statistics(self, samples: np.ndarray) -> np.ndarray:
        """samples: (n_dimensions, n_samples). Returns (n_statistics, n_samples)."""
        statistics = np.empty((self.n_statistics, samples.shape[1]), samples.dtype)
        statistics[0] = 1
        start = 1 + self.n_dimensions
        statistics[1:start] = samples
        if not self.full:
            np.square(samples, out=statistics[start:])
            return statistics
        for dimension in range(self.n_dimensions):
            end = start + self.n_dimensions - dimension
            np.multiply(samples[dimension], samples[dimension:], out=statistics[start:end])
            start = end
        return statistics

    def floored(self, moments: np.ndarray) -> np.ndarray:
        """moments: (n_components, n_statistics)"""
        squares = 1 + self.n_dimensions + np.flatnonzero(self.pairs[0] == self.pairs[1])
        floored = moments.copy()
        floored[:, squares] += self.variance_floor
        return floored

    def means(self, moments: np.ndarray) -> np.ndarray:
        return moments[:, 1 : 1 + self.n_dimensions]

    def covariances(self, moments: np.ndarray) -> np.ndarray:
        """(n_components, n_dimensions, n_dimensions), or the variances alone if not full."""
        means = self.means(moments).astype(np.float64)
        first, second = self.pairs
        packed = moments[:, 1 + self.n_dimensions :] - means[:, first] * means[:, second]
        if not self.full:
            # Rounding can take a flat image's variance below its floor.
            return np.maximum(packed, self.variance_floor / 2)
        covariances = np.empty((len(moments), self.n_dimensions, self.n_dimensions))
        covariances[:, first, second] = covariances[:, second, first] = packed
        return covariances

    def coefficients(self, moments: np.ndarray) -> np.ndarray:
        """Their product with statistics is the log density; with moments, its expectation.

        Returns (n_components, n_statistics).
        """
        means = self.means(moments).astype(np.float64)
        covariances = self.covariances(moments)
        if self.full:
            first, second = self.pairs
            precisions = np.linalg.inv(covariances)
            linear = (precisions @ means[:, :, None])[:, :, 0]
            quadratic = precisions[:, first, second] * np.where(first == second, -0.5, -1.0)
            log_determinant = np.linalg.slogdet(covariances)[1]
        else:
            linear, quadratic = means / covariances, -0.5 / covariances
            log_determinant = np.log(covariances).sum(axis=1)
        constant = log_determinant + (linear * means).sum(axis=1)
        constant = -0.5 * (constant + self.n_dimensions * np.log(2 * np.pi))
        return np.hstack([constant[:, None], linear, quadratic]).astype(moments.dtype)
