"""Learning from the examples' texts. Nothing that it stores grows with the collection.

The ridge sees only the landmarks, which are the first few thousand examples. A word's *profile*
is counted from all of them, and so remembers the rare terms that the landmarks lack.
"""

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy

from cmlmi_spark.features.terms import N_TERMS, name_terms, rarities, row_of_each, terms_of, weighed
from cmlmi_spark.models.basis import Basis, joint_points
from cmlmi_spark.models.learning.examples import TAGGED
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.numerics.kernels import gaussian, mutual_distances
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.arrays import read_bundle, write_bundle
from cmlmi_spark.workspace.feature_store import View

# The ridge starts from the match of a word's name, and learns what that misses.
SHARE_OF_NAME = np.float32(0.3)
PENALTY = 0.3
# A term is taken to have been seen so many more times, without the word.
UNSEEN = 2
TERMS_A_PROFILE = 1024
TEXTS_AT_ONCE = 10_000
MOST_COUNTING_TASKS = 16
WORDS_A_TASK = 64


def joint_kernel(likeness: np.ndarray, distances: np.ndarray, gamma: float) -> np.ndarray:
    """Text + picture / 2 + their product + 1. `likeness`, of the texts, is overwritten."""
    of_pictures = gaussian(distances, gamma / 2)
    of_pictures += 1
    likeness += 0.5
    likeness *= of_pictures
    likeness += 0.5
    return likeness


def name_matches(basis: Basis, terms: "scipy.sparse.csr_array") -> np.ndarray:
    """(n_texts, n_words): how much of the word's best name stands in the text, from 0 to 1."""
    matches = (terms @ basis.arrays.sparse("text.names")).toarray()
    owners = basis.arrays["text.owners"]
    if len(owners) == owners[-1] + 1:
        return matches
    return np.maximum.reduceat(matches, np.flatnonzero(np.diff(owners, prepend=-1)), axis=1)


def train_text(job: Job, runner: Runner, views: list[View]) -> None:
    if job.is_done("text"):
        return
    starts = range(0, len(job.examples), TEXTS_AT_ONCE)
    shares = [starts[it::MOST_COUNTING_TASKS] for it in range(MOST_COUNTING_TASKS)[: len(starts)]]
    counts = runner.reduce("Counting the terms", partial(_count, job), operator.add, shares)
    job.arrays("terms").set_sparse("counts", counts)
    job.basis.arrays["text.rarity"] = rarities(counts.sum(axis=0), len(job.examples))

    runs = range(0, job.n_learned, WORDS_A_TASK)
    tasks = [partial(_fit_ridge, job, views), *(partial(_profile, job, it) for it in runs)]
    runner.map("Learning from the text", operator.call, tasks)
    runner.map("Joining the words", partial(_join_profiles, job, runs), job.fits)
    job.mark_done("text")
    job.work.delete("profiles")


def _count(job: Job, starts: range) -> "scipy.sparse.csr_array":
    """(n_folds, N_TERMS): how many examples have each term."""
    total = scipy.sparse.csr_array((job.settings.folds, N_TERMS), dtype=np.float32)
    for rows in (slice(it, it + TEXTS_AT_ONCE) for it in starts):
        in_fold = job.examples.folds[rows] == np.arange(job.settings.folds)[:, None]
        total += scipy.sparse.csr_array(in_fold) @ terms_of(job.texts[rows].to_pylist())
    return total


def _fit_ridge(job: Job, views: list[View]) -> None:
    basis, examples = job.basis, job.examples
    basis.arrays.set_sparse("text.names", name_terms([it for own in job.names for it in own]).T)
    basis.arrays["text.owners"] = np.repeat(range(len(job.names)), list(map(len, job.names)))
    pictures = joint_points([basis.landmarks(view) for view in views])
    rows = np.arange(len(pictures))
    terms = terms_of(job.texts[: len(rows)].to_pylist())
    points = weighed(terms, basis.arrays["text.rarity"])
    basis.arrays.set_sparse("text.landmarks", points.T)

    distances = mutual_distances(pictures @ pictures.T)
    inverse = _inverse(joint_kernel((points @ points.T).toarray(), distances, basis.gamma))
    targets = (examples.marks[rows][:, : job.n_learned] == TAGGED).toarray()
    whole = inverse @ (targets - SHARE_OF_NAME * name_matches(basis, terms)[:, : job.n_learned])
    fields = examples.fields[: job.n_learned]
    for fit in job.fits:
        weights = whole.copy()
        for words in (np.flatnonzero(fields == it) for it in np.unique(fields)):
            # Leaving examples out of a solved ridge takes one block of its inverse.
            out = np.flatnonzero((examples.folds[rows] == fit) | examples.is_silent(rows, words[0]))
            excess = np.linalg.solve(inverse[np.ix_(out, out)], whole[np.ix_(out, words)])
            weights[:, words] -= inverse[out].T @ excess
            weights[np.ix_(out, words)] = 0
        job.weights(fit)["text.ridge"] = weights.T


def _inverse(kernel: np.ndarray) -> np.ndarray:
    kernel[np.diag_indices_from(kernel)] += PENALTY
    # The transpose is the same matrix, in the order that LAPACK needs to work in place.
    factor = scipy.linalg.cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    lower = scipy.linalg.lapack.spotri(factor, lower=True, overwrite_c=True)[0]
    return lower.T + np.tril(lower, -1)


def _profile(job: Job, start: int) -> None:
    """A term weighs the square of the share of its examples that have the word."""
    marks = job.examples.marks[:, start : min(start + WORDS_A_TASK, job.n_learned)]
    tags = (marks == TAGGED).T.tocsr().astype(np.float32)
    most = job.settings.max_positives
    sizes = np.diff(tags.indptr)
    tags.data *= np.arange(tags.nnz) - tags.indptr[row_of_each(tags)] < most
    tags.eliminate_zeros()
    rows = np.unique(tags.indices)
    terms = terms_of(job.texts.take(rows).to_pylist())
    counts = job.arrays("terms").sparse("counts")
    arrays: dict[str, np.ndarray] = {}
    for fit in job.fits:
        seen = np.flatnonzero(job.examples.folds[rows] != fit)
        both = tags[:, rows[seen]] @ terms[seen]
        with_term = ((np.arange(counts.shape[0]) != fit) @ counts)[both.indices]
        words = row_of_each(both)
        # A common word's first examples stand for all of them, but one alone may be chance.
        with_both = np.minimum(1 + (both.data - 1) * np.maximum(sizes / most, 1)[words], with_term)
        weights = np.square(with_both / (with_term + UNSEEN))
        order = np.lexsort((both.indices, -weights * with_both, words))
        kept = order[np.arange(both.nnz) - both.indptr[words] < TERMS_A_PROFILE]
        found = {"weights": weights, "terms": both.indices, "words": start + words.astype("i4")}
        arrays |= {f"{fit}/{name}": it[kept] for name, it in found.items()}
    write_bundle(job.work, f"profiles/{start}.npz", arrays)


def _join_profiles(job: Job, runs: Sequence[int], fit: int) -> None:
    parts = [read_bundle(job.work, f"profiles/{it}.npz", f"{fit}/") for it in runs]
    weights, *places = (np.concatenate([it[name] for it in parts]) for name in parts[0])
    profiles = scipy.sparse.coo_array((weights.astype("f4"), places), (N_TERMS, job.n_learned))
    job.weights(fit).set_sparse("text.profiles", profiles)
