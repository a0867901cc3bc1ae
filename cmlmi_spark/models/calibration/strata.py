"""How likely each pair of image and word is to enter the calibration's sample.

An even sample would miss the few wrong images that score highest, which decide a word's precision
and the length of its shortlist. So the harder a pair is, the likelier it is to be drawn. A pilot,
over the first examples, finds the bars at which the odds change.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cmlmi_spark.models.learning.example_shards import ShardExamples, TaskShare, divide
from cmlmi_spark.models.learning.training_job import Job
from cmlmi_spark.models.scorer import Scorer
from cmlmi_spark.numerics.seeds import uniform
from cmlmi_spark.numerics.selection import places_of
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.feature_store import Features

# A bar has this many of its pilot's pairs above it, which places it to within about a third.
PILOT_RANK = 10
# Each stratum reaches this many times as far down as the last, and adds a quarter of `hardest`.
WIDENING = 4
RATE_OF_SECOND = 1 / 12
# Beside its hardest negatives, a word gains nothing from more of the easy ones than these.
LEAST_NEGATIVES, LEAST_SHARE, NEGATIVES_A_POSITIVE = 400, 1 / 8, 20

Batches = Callable[[TaskShare], Iterator[tuple[np.ndarray, Features, Scorer]]]
"""Some examples' numbers and features, and a scorer that did not learn from them."""


class Strata(NamedTuple):
    """A word has two classes of pairs: 0 is its negatives, and 1 its positives.

    A negative is as hard as its first signal is high, and a positive as it is low.
    """

    base_rates: np.ndarray
    """(2, n_words): the share that is drawn of any pairs."""
    bars: np.ndarray
    """(n_strata, 2, n_words), hardest first."""

    @property
    def rates(self) -> np.ndarray:
        """The share that is drawn of the pairs above each stratum's bar."""
        return np.array([_rate(stratum) for stratum in range(len(self.bars))], np.float32)

    def draw(
        self, job: Job, rows: np.ndarray, scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The drawn pairs' places in `scores`, whether each is tagged, and each one's weight.

        rows: (n_images,) of examples; scores: (n_images, n_words), the first signal.
        """
        luck = uniform(rows[:, None], np.arange(scores.shape[1]))
        may_be_drawn = luck < self.base_rates[0]
        for bars, rate in zip(self.bars[:, 0], self.rates, strict=True):
            may_be_drawn |= (scores > bars) & (luck < rate)
        may_be_drawn &= ~job.examples.is_silent(rows[:, None], np.arange(scores.shape[1]))
        marks = job.examples.marks[rows][:, : scores.shape[1]].toarray()
        images, words = places_of(may_be_drawn | (marks != 0))

        is_tagged = marks[images, words] > 0
        classes, hardness = is_tagged.astype(np.intp), scores[images, words] * (1 - 2 * is_tagged)
        by_stratum = (hardness > self.bars[:, classes, words]) * self.rates[:, None]
        rates = np.maximum(self.base_rates[classes, words], by_stratum.max(axis=0, initial=0))
        drawn = luck[images, words] < rates
        return images[drawn], words[drawn], is_tagged[drawn], 1 / rates[drawn]

    def expected_pairs(self, job: Job) -> np.ndarray:
        """Roughly, for each word."""
        sizes = _class_sizes(job)
        n_hard = job.settings.calibration.hardest * (1 + len(self.bars) / 4)
        return np.minimum(sizes * self.base_rates + n_hard, sizes).sum(axis=0)


def find_strata(
    job: Job, runner: Runner, pieces: Sequence[ShardExamples], batches: Batches
) -> Strata:
    base_rates, n_strata = _base_rates(job), 0
    while _rate(n_strata) > base_rates.min():
        n_strata += 1
    if not n_strata:
        return Strata(base_rates, np.zeros((0, *base_rates.shape), np.float32))
    stored = job.arrays("strata")
    if "bars" not in stored:
        hardest = job.settings.calibration.hardest
        rank = min(hardest, PILOT_RANK)
        # Examples are shuffled, so the 10th hardest of a tenth of them is about the 100th of all.
        ends = len(job.examples) * rank / hardest / WIDENING ** np.arange(n_strata)
        parts = divide([it.keeping(it.rows < ends[0]) for it in pieces], runner.n_cores)
        pilot = partial(_hardest_in_part, job, batches, ends, rank + 1)
        found = runner.reduce("Finding the hardest cases", pilot, _hardest_of_both, parts)
        # Halfway between two pairs, so that no rounding moves either across the bar.
        stored["bars"] = np.sort(found, axis=-1)[..., :2].mean(axis=-1)
    return Strata(base_rates, np.array(stored["bars"]))


def _rate(stratum: int) -> float:
    return RATE_OF_SECOND / WIDENING ** (stratum - 1) if stratum else 1


def _class_sizes(job: Job) -> np.ndarray:
    counts = job.examples.counts()[: job.n_learned]
    return np.array([np.maximum(len(job.examples) - counts, 1), counts])


def _base_rates(job: Job) -> np.ndarray:
    quota, sizes = max(job.settings.calibration.rows / job.n_learned, 1), _class_sizes(job)
    enough = max(LEAST_NEGATIVES, LEAST_SHARE * quota) + NEGATIVES_A_POSITIVE * sizes[1]
    wanted = [
        np.minimum(quota, enough) + 2 * np.minimum(sizes[1], quota),
        np.full(job.n_learned, quota),
    ]
    return np.minimum(wanted / sizes, 1).astype(np.float32)


def _hardest_in_part(
    job: Job, batches: Batches, ends: np.ndarray, count: int, part: TaskShare
) -> np.ndarray:
    """(n_strata, 2, n_words, count): the greatest hardnesses among the examples before each end."""
    hardest = np.full((len(ends), 2, job.n_learned, count), -np.inf, np.float32)
    for rows, features, scorer in batches(part):
        scores = scorer.first_signal(features)
        is_tagged = job.examples.marks[rows][:, : job.n_learned].toarray() > 0
        for kind, values in enumerate(
            [np.where(is_tagged, -np.inf, scores), np.where(is_tagged, -scores, -np.inf)]
        ):
            for held, end in zip(hardest[:, kind], ends, strict=True):
                own = values[rows < end]
                words = np.flatnonzero(own.max(axis=0, initial=-np.inf) > held.min(axis=1))
                held[words] = _hardest_of_both(held[words], own[:, words].T)
    return hardest


def _hardest_of_both(held: np.ndarray, more: np.ndarray) -> np.ndarray:
    count = held.shape[-1]
    return np.partition(np.concatenate([held, more], axis=-1), -count, axis=-1)[..., -count:]
