"""A large vocabulary: the screen scores every word, and the other members only a shortlist."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from cmlmi_spark.models import shortlist
from cmlmi_spark.models.basis import Batch
from cmlmi_spark.models.calibration import thresholds
from cmlmi_spark.models.members.mixhier import SHARPNESS, expected_log_densities
from cmlmi_spark.models.members.registry import member_names
from cmlmi_spark.models.members.ridge_signals import companion_signal
from cmlmi_spark.models.shortlist import EVERY_WORD, Shortlist
from cmlmi_spark.numerics.mixture import Mixture
from cmlmi_spark.settings import load_settings
from cmlmi_spark.workspace.feature_store import View
from tests.models.planted import FAMILY, SIZES, every_signal, features_of

VIEW = View("band_mixture", 1)


def likelihoods_of(model, features):
    mixtures = Mixture.unpack(features[VIEW], FAMILY)
    logs = expected_log_densities(model.weights, VIEW, mixtures.moments) * mixtures.weights
    return logs.reshape(len(logs), len(features[VIEW]), -1).sum(axis=2).T


@pytest.mark.parametrize(
    ("training", "n_words", "expected"),
    [
        ({}, 1000, "ridge staged_cascade mixhier"),
        ({}, 1001, "screen ridge staged_cascade mixhier"),
        ({"mixhier": {"most_words_in_fusion": 1000}}, 1001, "screen ridge staged_cascade"),
        ({"cascade": {"shortlist": False}}, 1001, "ridge cascade mixhier"),
        ({"model": "mixhier"}, 1001, "screen mixhier"),
        ({"model": "cascade"}, 1001, "cascade"),
    ],
)
def test_a_large_vocabulary_gets_a_screen_and_keeps_mix_hier(training, n_words, expected):
    settings = load_settings(None, {"preset": "classic", "training": training})
    assert member_names(settings.features, settings.training, n_words) == expected.split()


@pytest.mark.parametrize("gathered", [1, 2**19])
def test_a_shortlists_products_are_those_of_every_word(monkeypatch, gathered):
    monkeypatch.setattr(shortlist, "GATHERED_BYTES", gathered)
    random = np.random.default_rng(0)
    embedding, weights = (random.random(it, np.float32) for it in ((4, 3, 6), (9, 6)))
    images, words = np.nonzero(random.random((4, 9)) < np.array([[0.5], [0], [1], [0.3]]))
    expected = EVERY_WORD.products(embedding, weights)[images, :, words]
    assert_allclose(Shortlist(images, words).products(embedding, weights), expected, rtol=1e-5)


def test_while_every_word_leads_the_members_signals_are_as_without_a_screen(learned_once, unseen):
    features = features_of(unseen[:30])
    plain, screened = (
        every_signal(learned_once("fused", size).model, features)
        for size in ("limited", "screened")
    )
    assert plain.keys() < screened.keys()
    for name in plain.keys() - {"company"}:
        assert_allclose(screened[name], plain[name], atol=1e-3, err_msg=name)
    weights = learned_once("fused", "screened").model.weights
    assert_allclose(screened["company"], companion_signal(weights, screened["screen"]), atol=1e-4)


def test_a_tag_competes_with_its_images_leaders_whatever_else_is_listed(
    learned_once, unseen, monkeypatch
):
    monkeypatch.setattr(shortlist, "N_LEADERS", 3)
    model, features = learned_once("fused", "screened").model, features_of(unseen[:30])
    every, batch = every_signal(model, features), Batch(features, model.basis)
    tags = np.nonzero(np.random.default_rng(0).random(every["screen"].shape) < 0.2)
    for name, signal in model.all_signals(
        batch, model.rough_signals(batch), Shortlist(*tags)
    ).items():
        assert_allclose(signal, every[name][tags], atol=1e-3, err_msg=name)

    leads = every["screen"] >= np.sort(every["screen"], axis=1)[:, -3, None]
    assert_allclose(
        every["rivals of ridge"][:, 0], (every["ridge"] * leads).sum(axis=1) / 3, atol=1e-5
    )
    logs = likelihoods_of(model, features) * SHARPNESS[True]
    rivals = leads[:, None] | np.eye(model.n_words, dtype=bool)
    expected = -np.log1p(logsumexp(logs[:, None], axis=2, b=rivals) - logs)
    assert_allclose(every["band_mixture"], expected, atol=1e-3)


def test_with_every_direction_kept_the_screen_is_the_ridge(shelf, pictures):
    rows = [it.row() for it in pictures[:60]]
    settings = {"screen": {"above_words": 0}, "folds": 2, "cascade": {"views": ["colour@1"]}}
    signals = every_signal(shelf.learn("fused", rows, **settings).model, features_of(pictures[:80]))
    assert_allclose(signals["screen"], signals["ridge"], atol=0.05)


def test_ranking_by_likelihood_puts_the_shortlist_first_in_that_order(shelf, unseen, monkeypatch):
    monkeypatch.setattr(thresholds, "SPARE_POSTINGS", 0)
    monkeypatch.setattr(thresholds, "POSTINGS_A_TAG", 1)
    model = shelf.learn("mixhier", mixhier={"rank_by_likelihood": True}, **SIZES["screened"]).model
    features = features_of(unseen[:20])
    merits = model.predict(features).distinctiveness
    assert (merits < -50).any()
    for merit, likelihoods in zip(merits, likelihoods_of(model, features), strict=True):
        listed = merit > -50
        assert_array_equal(np.argsort(merit[listed]), np.argsort(likelihoods[listed]))
