"""Gaussians as the textbooks write them, and as moments."""

import numpy as np


def random_gaussians(random, count, family, spread=1.0):
    """Means, and covariance matrices that are diagonal unless the family is full."""
    size = family.n_dimensions
    roots = random.normal(size=(count, size, size))
    covariances = roots @ roots.transpose(0, 2, 1) / size + 0.3 * np.eye(size)
    if not family.full:
        covariances *= np.eye(size)
    return spread * random.normal(size=(count, size)), covariances


def moments_of(means, covariances, family):
    seconds = covariances + means[:, :, None] * means[:, None, :]
    first, second = family.pairs
    return np.hstack([np.ones((len(means), 1)), means, seconds[:, first, second]])


def covariance_matrices(moments, family):
    covariances = family.covariances(moments)
    return covariances if family.full else covariances[:, :, None] * np.eye(family.n_dimensions)
