import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from cmlmi_spark.numerics.gaussians import Gaussians
from tests.numerics.gaussian_parts import covariance_matrices, moments_of, random_gaussians

families = st.builds(Gaussians, st.integers(1, 6), st.booleans(), st.just(1e-3))
randoms = st.integers(0, 2**32).map(np.random.default_rng)


@given(families, randoms)
def test_coefficients_times_statistics_is_scipys_log_density(family, random):
    means, covariances = random_gaussians(random, 3, family)
    samples = random.normal(size=(family.n_dimensions, 7))
    logs = family.coefficients(moments_of(means, covariances, family)) @ family.statistics(samples)
    for log, mean, covariance in zip(logs, means, covariances, strict=True):
        assert_allclose(log, multivariate_normal(mean, covariance).logpdf(samples.T), atol=1e-8)


@given(families, randoms)
def test_coefficients_times_moments_is_the_log_of_equation_11s_bracket(family, random):
    means, covariances = random_gaussians(random, 2, family)
    parent, child = moments_of(means, covariances, family)
    expected = multivariate_normal(means[0], covariances[0]).logpdf(means[1])
    expected -= np.trace(np.linalg.inv(covariances[0]) @ covariances[1]) / 2
    assert family.coefficients(parent[None])[0] @ child == pytest.approx(expected)


@given(families, randoms)
def test_mean_statistics_give_the_sample_mean_and_the_floored_covariance(family, random):
    samples = random.normal(1, 2, size=(family.n_dimensions, 40))
    moments = family.floored(family.statistics(samples).mean(axis=1)[None])
    identity = np.eye(family.n_dimensions)
    expected = np.cov(samples, bias=True) * (1 if family.full else identity) + 1e-3 * identity
    assert moments.shape == (1, family.n_statistics)
    assert_allclose(family.means(moments)[0], samples.mean(axis=1))
    assert_allclose(covariance_matrices(moments, family)[0], expected, atol=1e-10)


def test_a_variance_that_rounding_made_negative_stays_positive():
    family = Gaussians(1, full=False, variance_floor=1e-4)
    moments = np.float32([[1, 8, 63.9999]])
    assert family.covariances(moments)[0, 0] > 0
    assert np.isfinite(family.coefficients(moments)).all()
