import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import LinearSVC

from cmlmi_spark.numerics.misvm import Bags, fit_misvms


def fit_misvm(bags, labels, cost, balance, max_rounds):
    return fit_misvms(bags, labels[None], cost, balance, max_rounds)[0]


def planted_bags(seed, n_bags=80):
    """Bags of unequal sizes. Each even one hides one instance that lies apart from all others."""
    random = np.random.default_rng(seed)
    sizes = random.integers(2, 9, n_bags)
    labels = np.where(np.arange(n_bags) % 2 == 0, 1, -1)
    planted = (np.cumsum(sizes) - 1 - random.integers(sizes))[labels > 0]
    instances = random.normal(size=(sizes.sum(), 6))
    instances[planted, :2] += 4.5
    instances[:, -1] = 1
    return Bags.of(instances, sizes), labels, planted


def test_a_bags_mean_counts_each_instance_that_is_left_once():
    bags = Bags.of(np.array([[1.0], [3], [10], [2], [4], [9]]), np.array([2, 1, 3]))
    assert bags.members.tolist() == [[0, 1, 1], [2, 2, 2], [3, 4, 5]]
    assert bags.means()[:, 0].tolist() == [2, 10, 5]
    bags.narrow(2, np.array([0, 1]))
    assert bags.means()[:, 0].tolist() == [2, 10, 3]
    assert bags.scores(np.array([[1.0], [-1]]))[:, 2].tolist() == [[2, 4, 4], [-2, -4, -4]]


@pytest.mark.parametrize("seed", range(3))
def test_witnesses_are_the_planted_instances_in_unseen_bags_too(seed):
    weights = fit_misvm(*planted_bags(seed)[:2], cost=1, balance=0.5, max_rounds=20)
    for bags, labels, planted in (planted_bags(seed), planted_bags(seed + 100)):
        scores = (bags.points @ weights)[bags.members]
        witnesses = bags.members[np.arange(len(labels)), scores.argmax(axis=1)]
        assert_array_equal(witnesses[labels > 0], planted)
        assert np.mean(np.sign(scores.max(axis=1)) == labels) >= 0.95


def test_reselection_improves_on_bad_first_witnesses_and_then_stops():
    bags, labels, _ = planted_bags(0)
    guides = np.eye(6)[2:3]
    first, stable, later = (
        fit_misvms(bags, labels[None], 1, 0.5, rounds, guides)[0] for rounds in (0, 20, 200)
    )

    def loss(weights):
        return np.maximum(1 - labels * (bags.points @ weights)[bags.members].max(axis=1), 0).sum()

    assert loss(stable) < loss(first) / 2
    assert_array_equal(stable, later)


@pytest.mark.parametrize("seed", range(3))
def test_it_ends_at_an_svm_of_its_witnesses_and_every_negative(seed):
    bags, labels, _ = planted_bags(seed, n_bags=400)
    weights = fit_misvm(bags, labels, 0.1, 0, 20)
    positive = bags.members[labels > 0]
    best = (bags.points @ weights)[positive].argmax(axis=1)
    negatives = np.unique(bags.members[labels < 0])
    points = bags.points[np.concatenate([positive[np.arange(len(best)), best], negatives])]
    signs = np.where(np.arange(len(points)) < len(best), 1, -1)
    oracle = LinearSVC(C=0.1, loss="hinge", fit_intercept=False, max_iter=100_000, random_state=0)

    def objective(weights):
        return weights @ weights / 2 + 0.1 * np.maximum(1 - signs * (points @ weights), 0).sum()

    assert objective(weights) < 1.02 * objective(oracle.fit(points, signs).coef_[0])


def test_held_out_bags_take_no_part():
    bags, labels, _ = planted_bags(1)
    labels[:20] = 0
    points = bags.points.copy()
    points[: bags.members[20, 0]] = np.nan
    expected = fit_misvm(bags, labels, 1, 0.5, 20)
    assert_allclose(fit_misvm(Bags(points, bags.members), labels, 1, 0.5, 20), expected, atol=1e-6)


def test_fits_in_step_are_the_fits_alone():
    bags, labels, _ = planted_bags(3, n_bags=200)
    by_fit = labels * (np.arange(200) % 3 != np.arange(4)[:, None])
    alone = [fit_misvm(bags, it, 1, 0.5, 20) for it in by_fit]
    assert_array_equal(fit_misvms(bags, by_fit, 1, 0.5, 20), alone)


@pytest.mark.parametrize("label", [1, -1, 0])
def test_bags_of_one_class_or_none_score_as_that_class(label):
    bags, labels, _ = planted_bags(2, n_bags=10)
    weights = fit_misvm(bags, np.full_like(labels, label), 1, 0.5, 20)
    assert (np.sign((bags.points @ weights)[bags.members].max(axis=1)) == label).all()
