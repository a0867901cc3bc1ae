"""What a record's text says of each word. These signals enter a calibration of their own."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy

from cmlmi_spark.features.registry import whole_views
from cmlmi_spark.features.terms import N_TERMS, terms_of, weighed, words_of
from cmlmi_spark.features.text import TEXT
from cmlmi_spark.models.basis import Basis, Batch, strongest
from cmlmi_spark.models.learning.example_shards import ShardExamples
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.models.members.ridge import with_root
from cmlmi_spark.models.members.ridge_signals import companion_signal
from cmlmi_spark.models.members.text_training import (
    SHARE_OF_NAME,
    joint_kernel,
    name_matches,
    train_text,
)
from cmlmi_spark.models.shortlist import EVERY_WORD, Scope
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import View

RIDGE, NAME = "ridge with text", "name in text"
PROFILE_FLOOR = np.float32(0.01)
# On the ridge's scale, where a tag is 1; and beside the text's strongest word.
LEAST_EVIDENCE, LEAST_SHARE, MOST_EVIDENCE = 0.03, 0.3, 4


class Text(Member):
    """A kernel ridge on text and picture together, the word's profile of terms, and its name."""

    is_screened = False

    @property
    def views(self) -> list[View]:
        return strongest(whole_views(self.features))

    def train(self, job: Job, runner: Runner, pieces: Sequence[ShardExamples]) -> None:
        train_text(job, runner, self.views)

    def score(self, weights: Arrays, batch: Batch, scope: Scope = EVERY_WORD) -> Evidence:
        terms, basis = terms_of(batch.features[TEXT]), batch.basis
        points, names = weighed(terms, basis.arrays["text.rarity"]), name_matches(basis, terms)
        likeness = (points @ basis.arrays.sparse("text.landmarks")).toarray()
        kernel = joint_kernel(likeness, batch.joint_distances(self.views), basis.gamma)
        ridge = kernel @ weights["text.ridge"].T
        ridge += SHARE_OF_NAME * names[:, : ridge.shape[1]]
        profile = (points @ weights.sparse("text.profiles")).toarray()
        return Evidence(
            with_root(RIDGE, ridge) | {"profile": np.log(profile + PROFILE_FLOOR), NAME: names},
            details={
                f"{NAME}, cubed": names * np.square(names),
                "root of profile": np.sqrt(profile),
                "company in text": companion_signal(weights, ridge),
            },
        )


def term_weights(weights: Arrays, basis: Basis, word: int, text: str) -> np.ndarray:
    """(N_TERMS,): what each of the text's terms adds to the word's ridge, whatever the picture."""
    terms, found = terms_of([text]), np.zeros(N_TERMS, np.float32)
    owners = basis.arrays["text.owners"]
    names = basis.arrays.sparse("text.names")[terms.indices][:, owners == word].toarray()
    found[terms.indices] = name_weights(names)
    if word < len(weights["text.ridge"]):
        own = basis.arrays.sparse("text.landmarks")[terms.indices] @ weights["text.ridge"][word]
        found[terms.indices] += weighed(terms, basis.arrays["text.rarity"]).data * own
    return found


def name_weights(names: np.ndarray) -> np.ndarray:
    """names: (n_terms, n_names). Those of the best match; a few shared letters count for little."""
    best = names[:, names.sum(axis=0).argmax()]
    return SHARE_OF_NAME * best * best.sum()


def telling_words(text: str, weights: np.ndarray) -> list[str]:
    """The text's words whose terms weigh most, strongest first. weights: (N_TERMS,)"""
    if not (words := words_of(text)):
        return []
    alone, pairs = terms_of(words), terms_of(map(" ".join, pairwise(words)))
    of_pairs = (pairs - pairs.multiply(alone[:-1].maximum(alone[1:]))) @ weights / 2
    shared = scipy.sparse.diags_array(1 / np.maximum(alone.sum(axis=0), 1))
    strength = alone @ (shared @ weights) + np.append(of_pairs, 0) + np.append(0, of_pairs)
    totals: dict[str, tuple[str, float]] = {}
    for word, value in zip(words, strength, strict=True):
        first, total = totals.get(word.casefold(), (word, 0))
        totals[word.casefold()] = first, total + value
    ranked = sorted(totals.values(), key=lambda it: -it[1])[:MOST_EVIDENCE]
    return [word for word, it in ranked if it >= max(LEAST_EVIDENCE, LEAST_SHARE * ranked[0][1])]
