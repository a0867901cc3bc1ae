"""The words of a text that speak for a tag: those that go with it in the examples, or name it."""

from collections.abc import Mapping, Sequence

import numpy as np

from cmlmi_spark.features.terms import terms_of, words_of
from cmlmi_spark.models.heads.head import Head
from cmlmi_spark.models.scorer import Scorer

# How far a word must raise the tag's share of the examples, or how much of a name it must be.
LEAST_RISE, LEAST_OF_NAME = 0.1, 0.2
LEAST_OF_STRONGEST = 0.5
MOST_WORDS = 4


def find_evidence(
    model: Scorer,
    heads: Mapping[int, Head],
    texts: Sequence[str],
    images: np.ndarray,
    words: np.ndarray,
) -> list[list[str]]:
    """For each tag, strongest first. `heads` have their own start. images, words: (n_tags,)"""
    written = [list({it.casefold(): it for it in words_of(text)}.values()) for text in texts]
    terms = terms_of(it for own in written for it in own)
    starts = np.cumsum([0, *map(len, written)])
    distinct, columns = np.unique(words, return_inverse=True)
    rises, shares = np.zeros((2, terms.shape[0], len(distinct)), np.float32)
    if model.text:
        profiles = terms @ model.weights.sparse("text.profiles")
        arrays = model.basis.arrays
        learned = distinct[distinct < profiles.shape[1]]
        means = profiles[:, learned].toarray() / np.maximum(np.diff(terms.indptr), 1)[:, None]
        rises[:, : len(learned)] = np.sqrt(means) - model.weights["priors"][learned]
        names = np.flatnonzero(np.isin(arrays["text.owners"], distinct))
        matches = (terms @ arrays.sparse("text.names"))[:, names].toarray()
        np.maximum.at(shares.T, np.searchsorted(distinct, arrays["text.owners"][names]), matches.T)
    for column, word in enumerate(distinct.tolist()):
        if head := heads.get(word):
            rises[:, column] = 0
            shares[:, column] = head.name_matches(terms)
    strengths = rises * (rises >= LEAST_RISE) + shares * (shares >= LEAST_OF_NAME)
    return [
        _strongest(written[image], strengths[starts[image] : starts[image + 1], column].tolist())
        for image, column in zip(images, columns, strict=True)
    ]


def _strongest(words: list[str], strengths: list[float]) -> list[str]:
    ranked = sorted(zip(words, strengths, strict=True), key=lambda it: -it[1])[:MOST_WORDS]
    return [word for word, it in ranked if it > LEAST_OF_STRONGEST * ranked[0][1]]
