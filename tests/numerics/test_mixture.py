import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.special import softmax as scipy_softmax
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from cmlmi_spark.numerics.gaussians import Gaussians
from cmlmi_spark.numerics.mixture import (
    Mixture,
    fit_mixture,
    hierarchical_step,
    reduce_mixtures,
    softmax,
)
from tests.numerics.gaussian_parts import covariance_matrices, moments_of, random_gaussians

both_families = pytest.mark.parametrize(
    "family", [Gaussians(3, False, 1e-4), Gaussians(3, True, 1e-4)], ids=["diagonal", "full"]
)
CENTRES = np.array([[-8.0, 0, 0], [0, 8, 0], [8, 0, 4]])
SHARES = np.array([0.5, 0.3, 0.2])


def log_likelihood(mixture, family, samples):
    return logsumexp(mixture.coefficients(family) @ family.statistics(samples), axis=0).mean()


def planted_samples(family, count=1500):
    random = np.random.default_rng(0)
    _, covariances = random_gaussians(random, 3, family)
    sources = random.choice(3, count, p=SHARES)
    noise = np.linalg.cholesky(covariances)[sources] @ random.normal(size=(count, 3, 1))
    return (CENTRES[sources] + noise[:, :, 0]).T


def equations_11_to_14(density, images, n):
    """density: (pi, mu, sigma) for each t; images: the same for each j and k."""
    ts = range(len(density))
    jks = [(j, k) for j, image in enumerate(images) for k in range(len(image))]
    h = {}
    for j, k in jks:
        pi, mu, sigma = images[j][k]
        terms = []
        for pi_c, mu_c, sigma_c in density:
            bracket = multivariate_normal(mu_c, sigma_c).pdf(mu)
            bracket *= np.exp(-np.trace(np.linalg.inv(sigma_c) @ sigma) / 2)
            terms.append(bracket ** (pi * n) * pi_c)
        for t in ts:
            h[t, j, k] = terms[t] / sum(terms)
    updated = []
    for t in ts:
        total = sum(h[t, j, k] * images[j][k][0] for j, k in jks)
        w = {(j, k): h[t, j, k] * images[j][k][0] / total for j, k in jks}
        mu_c = sum(w[j, k] * images[j][k][1] for j, k in jks)
        sigma_c = sum(
            w[j, k] * (images[j][k][2] + np.outer(images[j][k][1] - mu_c, images[j][k][1] - mu_c))
            for j, k in jks
        )
        updated.append((sum(h[t, j, k] for j, k in jks) / len(jks), mu_c, sigma_c))
    return updated


@both_families
@pytest.mark.parametrize("virtual_samples", [1, 8, 30])
def test_hierarchical_em_equals_the_papers_equations(family, virtual_samples):
    random = np.random.default_rng(virtual_samples)
    weights = random.dirichlet([4] * 4, size=5)
    means, covariances = random_gaussians(random, 20, family)
    flat = list(zip(weights.ravel(), means, covariances, strict=True))
    images = [flat[start : start + 4] for start in range(0, 20, 4)]
    components = Mixture(weights.ravel(), moments_of(means, covariances, family))
    start = SHARES, means[:3], covariances[:3] + np.eye(3)
    expected = list(zip(*start, strict=True))
    density = Mixture(SHARES, moments_of(*start[1:], family))

    for _ in range(3):
        density = hierarchical_step(density, components, family, virtual_samples)
        expected = [
            (pi, mu, sigma if family.full else sigma * np.eye(3))
            for pi, mu, sigma in equations_11_to_14(expected, images, virtual_samples)
        ]
        pis, mus, sigmas = zip(*expected, strict=True)
        assert_allclose(density.weights, pis, atol=1e-8)
        assert_allclose(family.means(density.moments), mus, atol=1e-8)
        assert_allclose(covariance_matrices(density.moments, family), sigmas, atol=1e-8)


@both_families
def test_hierarchical_em_recovers_a_planted_mixture(family):
    random = np.random.default_rng(1)
    _, covariances = random_gaussians(random, 3, family)
    sources = random.choice(3, 1200, p=SHARES)
    means = CENTRES[sources] + 0.5 * random.normal(size=(1200, 3))
    moments = moments_of(means, covariances[sources], family).astype(np.float32)

    density = reduce_mixtures(
        Mixture(np.full(1200, 1 / 4, np.float32), moments), family, 3, 30, 8, random
    )

    order = np.argsort(family.means(density.moments)[:, 0])
    assert_allclose(density.weights[order], SHARES, atol=0.04)
    assert_allclose(family.means(density.moments)[order], CENTRES, atol=0.12)
    widened = covariances + 0.25 * np.eye(3)
    assert_allclose(covariance_matrices(density.moments, family)[order], widened, atol=0.08)


@both_families
def test_a_word_with_few_components_keeps_them_all(family):
    random = np.random.default_rng(2)
    moments = moments_of(*random_gaussians(random, 4, family), family)
    density = reduce_mixtures(
        Mixture(np.array([0.9, 0.1, 0.5, 0.5]), moments), family, 4, 8, 5, None
    )
    assert_array_equal(density.moments, moments)
    assert_allclose(density.weights, [0.45, 0.05, 0.25, 0.25])


@both_families
def test_identical_components_reduce_to_that_component(family):
    random = np.random.default_rng(3)
    moments = moments_of(*random_gaussians(random, 1, family), family).astype(np.float32)
    components = Mixture(np.full(40, 1 / 8, np.float32), moments.repeat(40, axis=0))
    density = reduce_mixtures(components, family, 6, 30, 8, random)
    assert density.weights.sum() == pytest.approx(1, abs=1e-5)
    assert_allclose(density.moments, moments.repeat(6, axis=0), atol=1e-4)
    assert np.isfinite(density.coefficients(family)).all()


@both_families
def test_em_reaches_scikit_learns_mixture(family):
    samples = planted_samples(family)
    mixture = fit_mixture(samples.astype(np.float32), family, 3, ((5, 5), (1, 5)))
    kind = "full" if family.full else "diag"
    oracle = GaussianMixture(3, covariance_type=kind, reg_covar=1e-4, random_state=0).fit(samples.T)

    ours, theirs = np.argsort(mixture.weights), np.argsort(oracle.weights_)
    assert_allclose(mixture.weights[ours], oracle.weights_[theirs], atol=1e-3)
    assert_allclose(family.means(mixture.moments)[ours], oracle.means_[theirs], atol=1e-3)
    assert_allclose(
        family.covariances(mixture.moments)[ours], oracle.covariances_[theirs], atol=2e-3
    )
    assert log_likelihood(mixture, family, samples) == pytest.approx(
        oracle.score(samples.T), abs=1e-3
    )


@both_families
def test_the_likelihood_never_falls(family):
    samples = planted_samples(family, 400)
    mixtures = [fit_mixture(samples, family, 5, ((1, steps),)) for steps in range(8)]
    likelihoods = [log_likelihood(mixture, family, samples) for mixture in mixtures]
    assert np.diff(likelihoods).min() > -1e-6
    assert likelihoods[-1] > likelihoods[0]


@both_families
@pytest.mark.parametrize(
    "values", [[2.0] * 50, [0.0, 1.0] * 25, [0.5]], ids=["constant", "two values", "one sample"]
)
def test_fewer_distinct_samples_than_components_give_a_usable_mixture(family, values):
    samples = np.tile(np.float32(values), (3, 1))
    mixture = fit_mixture(samples, family, 8, ((3, 3), (1, 2)))
    assert mixture.weights.sum() == pytest.approx(1, abs=1e-4)
    assert_allclose(mixture.weights @ family.means(mixture.moments), np.mean(values), atol=1e-4)
    assert np.isfinite(log_likelihood(mixture, family, samples))


@both_families
def test_packed_mixtures_unpack_one_after_another(family):
    random = np.random.default_rng(4)
    moments = moments_of(*random_gaussians(random, 4, family), family)
    weights = np.array([0.25, 0.75, 0.4, 0.6])
    packed = np.array([Mixture(weights[it], moments[it]).packed() for it in ([0, 1], [2, 3])])
    unpacked = Mixture.unpack(packed, family)
    assert_array_equal(unpacked.weights, weights)
    assert_array_equal(unpacked.moments, moments)


@given(st.integers(0, 2**32), st.sampled_from([1, 100, 1e6]))
def test_softmax_equals_scipys_at_any_scale(seed, scale):
    logs = scale * np.random.default_rng(seed).normal(size=(4, 6))
    assert_allclose(softmax(logs.copy()), scipy_softmax(logs, axis=0), atol=1e-12)
