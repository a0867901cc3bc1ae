"""A field's values are calibrated against each other, and share one bar.

Where a word asks whether it applies, a field asks which value does: a doubtful value with no rival
is usually right. And the held-out images of all its values speak for one bar, where a rare value
has too few to set its own.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from cmlmi_spark.features.text import TEXT, has_text
from cmlmi_spark.models.calibration.sample import held_out_batches
from cmlmi_spark.models.calibration.thresholds import (
    LEAST_HITS,
    MARGIN,
    PRECISIONS,
    word_thresholds,
)
from cmlmi_spark.models.field_shares import log_shares, value_columns
from cmlmi_spark.models.learning.example_shards import ShardExamples, TaskShare, divide
from cmlmi_spark.models.learning.examples import TAGGED
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.scorer import WITH_TEXT, Scorer, logit
from cmlmi_spark.numerics.selection import best_columns
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import Arrays

MOST_EXAMPLES, MOST_RIVALS = 10_000, 32
# With no evidence, the values keep the odds that they have as words.
PRIOR, PRIOR_DEVIATIONS = np.array([1.0, 0.0]), np.array([0.2, 1.5])
LEAST_FACTOR = 0.1
# From here up, no second value can pass.
LOWEST_BAR = np.nextafter(np.float32(0.5), np.float32(1))


class HeldOut(NamedTuple):
    """Examples that have a value of one field, each scored by the fit that did not see it."""

    rows: np.ndarray
    logits: np.ndarray
    """(n_examples, n_rivals), of the likeliest values, best first."""
    places: np.ndarray
    """The true value's among those, or n_rivals if it is none that the fit had an example of."""


def calibrate_fields(
    job: Job,
    runner: Runner,
    pieces: Sequence[ShardExamples],
    scorers: Sequence[Scorer],
    target: Folder,
) -> None:
    """Adds to the weights of every fit and of the saved model, and replaces their values' bars."""
    if not job.examples.fields.any():
        return
    # Each field's first examples, since one that few rows fill would be lost in a sample of all.
    is_said = ~job.examples.silent[:, 1:]
    is_used = (is_said & (is_said.cumsum(axis=0) <= MOST_EXAMPLES)).any(axis=1)
    parts = divide([it.keeping(is_used[it.rows]) for it in pieces], runner.n_cores)
    for kind in ["", WITH_TEXT][: 1 + bool(job.names)]:
        found = runner.map("Scoring the fields", partial(_score_part, job, scorers, kind), parts)
        fields = [_joined(it) for it in zip(*found, strict=True)]
        runner.map("Calibrating the fields", partial(_store, job, target, kind, fields), job.fits)


def fit_shares(held: HeldOut) -> np.ndarray:
    """The likeliest `fit` for `log_shares`."""

    def loss(fit: np.ndarray) -> float:
        of_truth = log_shares(held.logits, fit)[np.arange(len(held.places)), held.places]
        return np.square((fit - PRIOR) / PRIOR_DEVIATIONS).sum() / 2 - of_truth.sum()

    return scipy.optimize.minimize(loss, PRIOR, bounds=[(LEAST_FACTOR, None), (None, None)]).x


def field_bars(held: HeldOut, fit: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """For each of PRECISIONS, the least probability that an image's best value needs."""
    best = np.exp(log_shares(held.logits, fit)[:, 0])
    bars = word_thresholds(best, held.places == 0, np.ones(len(best)), runs)
    return np.maximum(bars, _proven_bars(best, held.places == 0)).clip(min=LOWEST_BAR)


def _proven_bars(probabilities: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """The lowest bars above which the outcomes alone pass PRECISIONS by MARGIN standard errors.

    Probabilities miss the mistakes that no confidence rules out, such as a catalogue's own.
    """
    order = np.argsort(-probabilities, kind="stable")
    wanted = PRECISIONS[:, None]
    counts = np.arange(1, len(order) + 1)
    below = np.append(probabilities[order], 0)[1:]
    surplus = np.cumsum(is_right[order]) - wanted * counts
    is_proven = surplus >= MARGIN * np.sqrt(wanted * (1 - wanted) * counts)
    is_proven &= below < probabilities[order]  # No bar parts equal probabilities.
    # Between two held-out images nothing is proven, so there a value must itself be likely enough.
    bars = wanted.clip(np.nextafter(below, 1), probabilities[order])
    bars = np.where(is_proven, bars, np.inf).min(axis=1, initial=np.inf)
    return np.maximum.accumulate(bars)


def _score_part(job: Job, scorers: Sequence[Scorer], kind: str, part: TaskShare) -> list[HeldOut]:
    examples = job.examples
    columns = value_columns(job.examples.fields)
    is_learned = [examples.counts(without_fold=fit) > 0 for fit in job.fits]
    found: list[list[HeldOut]] = [[] for _ in columns]
    for rows, features, scorer in held_out_batches(job, scorers, part):
        read = {view: it for view, it in features.items() if kind or view != TEXT}
        probabilities = scorer.separate_scores(read)[0]
        is_of_kind = has_text(read) == bool(kind)
        is_true = (examples.marks[rows] == TAGGED).toarray() & is_learned[examples.folds[rows[0]]]
        for field, words in enumerate(columns, start=1):
            said = np.flatnonzero(is_of_kind & ~examples.silent[rows, field])[:, None]
            rivals = words[best_columns(probabilities[said, words], MOST_RIVALS)]
            places = np.hstack([is_true[said, rivals], np.ones_like(said)]).argmax(axis=1)
            logits = logit(probabilities[said, rivals])
            found[field - 1].append(HeldOut(rows[said[:, 0]], logits, places))
    return list(map(_joined, found))


def _joined(parts: Sequence[HeldOut]) -> HeldOut:
    """In the examples' order, however the tasks divided them."""
    held = HeldOut(*map(np.concatenate, zip(*parts, strict=True)))
    return HeldOut(*(it[np.argsort(held.rows)] for it in held))


def _store(job: Job, target: Folder, kind: str, fields: Sequence[HeldOut], fit: int) -> None:
    """A fit that left out a fold is calibrated without it too, so that it can be measured."""
    examples = job.examples
    is_last = fit == job.fits[-1]
    tables = Arrays(target) if is_last else job.weights(fit)
    thresholds = np.array(tables[f"{kind}thresholds"])
    fits = []
    has_skill = np.isfinite(thresholds).any()
    for words, every in zip(value_columns(examples.fields), fields, strict=True):
        held = HeldOut(*(it[examples.folds[every.rows] != fit] for it in every))
        fits.append(fit_shares(held))
        if has_skill:
            runs = job.arrays("examples")["runs"][held.rows]
            thresholds[:, words] = field_bars(held, fits[-1], runs)[:, None]
    # No held-out image can tell how a value with one example does.
    thresholds[:, (examples.fields > 0) & (examples.counts(without_fold=fit) < LEAST_HITS)] = np.inf
    tables[f"{kind}thresholds"] = thresholds
    for weights in [job.weights(fit), *[Arrays(target.child("weights"))] * is_last]:
        weights.update({"fields.numbers": examples.fields, f"{kind}fields.fits": np.array(fits)})
