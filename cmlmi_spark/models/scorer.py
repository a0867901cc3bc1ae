"""From features to probabilities: the members' signals, through one calibration."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cmlmi_spark.features.text import has_text
from cmlmi_spark.models.basis import Basis, Batch
from cmlmi_spark.models.boxes import RegionScores, find_boxes
from cmlmi_spark.models.field_shares import ALMOST_CERTAIN, log_shares, value_columns
from cmlmi_spark.models.learning.example_shards import subset
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.models.members.screen import Screen
from cmlmi_spark.models.members.text import Text
from cmlmi_spark.models.shortlist import Screened, Shortlist
from cmlmi_spark.numerics.selection import best_columns, places_of
from cmlmi_spark.settings.sections import TrainingSettings
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import Features, View

BATCH_BYTES = 2**28
# About what the scores of all regions, and their copies, take for one image and one word.
BYTES_A_SCORE, BYTES_A_SCREENED_SCORE = 300, 40
SCORES_IN_CACHE = 2**16
N_RIVALS = 3
PLAUSIBLE = 0.2
# How far these are trusted depends on whether the word has an example like the image.
GATED_BY_NEAREST = "root of ridge", "name in deviations"
# The upper one gives the last float32 below 1, so that a person's yes outranks any prediction.
LOGIT_RANGE = -60, 16.5
BELOW_ANY_LIKELIHOOD = -100
WITH_TEXT = "text."
"""The prefix of the calibration and the thresholds of images that have a text."""

Signals = dict[str, np.ndarray]


class Prediction(NamedTuple):
    """Each is (n_images, n_words)."""

    probabilities: np.ndarray
    distinctiveness: np.ndarray
    """Orders an image's words by how much likelier they are here than in general."""


@dataclass(frozen=True)
class Scorer:
    members: tuple[Member, ...]
    basis: Basis
    weights: Arrays
    n_words: int

    @cached_property
    def views(self) -> list[View]:
        return sorted({view for member in self.members for view in member.views})

    @cached_property
    def text(self) -> Text | None:
        return next((it for it in self.members if isinstance(it, Text)), None)

    @property
    def batch_size(self) -> int:
        size = BYTES_A_SCREENED_SCORE if self._screened_members and not self.text else BYTES_A_SCORE
        return min(max(BATCH_BYTES // (size * max(self.n_words, 1)), 1), 256)

    def batches(self, features: Features) -> Iterator[tuple[slice, Features]]:
        for start in range(0, len(features[self.views[0]]), self.batch_size):
            rows = slice(start, start + self.batch_size)
            yield rows, subset(features, rows)

    def probabilities(self, features: Features) -> np.ndarray:
        """(n_images, n_words)"""
        return _stacked([self._score(batch)[0] for _, batch in self.batches(features)])

    def predict(self, features: Features) -> Prediction:
        scored = [self._score(batch) for _, batch in self.batches(features)]
        merits = [self._distinctiveness(it) if merit is None else merit for it, merit in scored]
        return Prediction(_stacked([it for it, _ in scored]), _stacked(merits))

    def first_signal(self, features: Features) -> np.ndarray:
        """(n_images, n_words that have examples). It alone ranks images well enough to sample."""
        batch = Batch(features, self.basis)
        members = filter(None, (self.members[0], self.text))
        return strongest_first(*(it.score(self.weights, batch).signals for it in members))

    def rough_signals(self, batch: Batch) -> Signals:
        """Those of every word, (n_images, n_words). One may stop short of words with no example."""
        members = (it for it in self.members if it not in (*self._screened_members, self.text))
        evidence = [member.score(self.weights, batch) for member in members]
        signals = self._compared(evidence, _rivals)
        return signals if self._screened_members else signals | _gated(signals)

    def all_signals(self, batch: Batch, rough: Signals, shortlist: Shortlist) -> Signals:
        """Each is (n_tags,), and the rough ones come first."""
        signals = {name: it[shortlist.images, shortlist.words] for name, it in rough.items()}
        if self._screened_members:
            tags, own = Screened.around(shortlist, rough[Screen.name])
            evidence = [it.score(self.weights, batch, tags) for it in self._screened_members]
            found = self._compared(evidence, lambda it: _best(it[tags.leaders])[tags.images])
            signals |= {name: signal[own] for name, signal in found.items()}
            signals |= _gated(signals)
        for member in self.members:
            signals |= member.refine(self.weights, batch, shortlist, signals)
        return signals

    def text_signals(self, batch: Batch) -> Signals:
        """As `rough_signals`. Their calibration adds the logit that the picture alone gives."""
        return self._compared([self.text.score(self.weights, batch)], _rivals) if self.text else {}

    def locate(
        self, features: Features, images: np.ndarray, words: np.ndarray
    ) -> Iterator[tuple[np.ndarray, RegionScores]]:
        """For each image, the numbers of its tags that can be placed, and their regions' scores.

        images, words: (n_tags,), in order of image.
        """
        batch = Batch(features, self.basis)
        tags = np.flatnonzero(words < self._n_located)
        for own in np.split(tags, np.flatnonzero(np.diff(images[tags])) + 1) if len(tags) else ():
            for member in self.members:
                if scores := member.locate(self.weights, batch, images[own[0]], words[own]):
                    yield own, scores

    def boxes(
        self, features: Features, images: np.ndarray, words: np.ndarray, probabilities: np.ndarray
    ) -> pa.ListArray:
        """BOX_LISTS, for some tags in order of image. The arrays are (n_tags,)."""
        return find_boxes(self.locate(features, images, words), probabilities)

    @cached_property
    def _n_located(self) -> int:
        return len(self.weights["cascade.alphas"]) if "cascade.alphas" in self.weights else 0

    @cached_property
    def _has_fields(self) -> bool:
        return "fields.fits" in self.weights

    @cached_property
    def _has_shortlist(self) -> bool:
        return "shortlist.bars" in self.weights

    @cached_property
    def _screened_members(self) -> list[Member]:
        has_screen = any(isinstance(member, Screen) for member in self.members)
        return [member for member in self.members if has_screen and member.is_screened]

    def _compared(
        self, evidence: list[Evidence], rivals: Callable[[np.ndarray], np.ndarray]
    ) -> Signals:
        """The members' signals, with those of their rivals in a fused model."""
        signals = {name: signal for it in evidence for name, signal in it.signals.items()}
        details = {name: signal for it in evidence for name, signal in it.details.items()}
        if self.members[0].settings.model == "fused":
            signals |= {f"rivals of {name}": rivals(it) for name, it in signals.items()}
        return signals | details

    def _logits(self, signals: Iterable[np.ndarray], n_images: int, stage: str) -> np.ndarray:
        logits = np.tile(self.weights[f"{stage}intercepts"], (n_images, 1))
        for signal, slopes in zip(signals, self.weights[f"{stage}slopes"], strict=True):
            step = max(SCORES_IN_CACHE // signal.shape[1], 1)
            for start in range(0, n_images, step):
                rows = slice(start, start + step)
                logits[rows, : signal.shape[1]] += signal[rows] * slopes[: signal.shape[1]]
        return logits

    def _score(self, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        """The probabilities, and the order of each image's words if the model has its own."""
        probabilities, merit = self.separate_scores(features)
        for kind, rows in self.kinds(features).items():
            for words, fit in self._fields(kind):
                shares = np.exp(log_shares(logit(probabilities[rows][:, words]), fit)[:, :-1])
                probabilities[np.ix_(rows, words)] = np.minimum(shares, ALMOST_CERTAIN)
        return probabilities, merit

    def kinds(self, features: Features) -> dict[str, np.ndarray]:
        """Which images each calibration is for, by its prefix."""
        is_read = has_text(features) & bool(self.text)
        return {kind: rows for kind, rows in (("", ~is_read), (WITH_TEXT, is_read)) if rows.any()}

    def _fields(self, kind: str) -> list[tuple[np.ndarray, np.ndarray]]:
        if not self._has_fields:
            return []
        columns = value_columns(self.weights["fields.numbers"])
        return list(zip(columns, self.weights[f"{kind}fields.fits"], strict=True))

    def separate_scores(self, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        """As `_score`, before a field's values compete."""
        batch = Batch(features, self.basis)
        probabilities, merit = self._by_picture(batch, self.rough_signals(batch))
        if (rows := self.kinds(features).get(WITH_TEXT)) is not None:
            signals = [*self.text_signals(batch).values(), logit(probabilities)]
            probabilities[rows] = sigmoid(self._logits(signals, len(batch), WITH_TEXT))[rows]
        return probabilities, merit

    def _by_picture(self, batch: Batch, rough: Signals) -> tuple[np.ndarray, np.ndarray | None]:
        settings = self.members[0].settings
        by_likelihood = settings.model == "mixhier" and settings.mixhier.rank_by_likelihood
        if not self._has_shortlist:
            probabilities = sigmoid(self._logits(rough.values(), len(batch), ""))
            return probabilities, np.sum(list(rough.values()), axis=0) if by_likelihood else None

        probabilities = sigmoid(self._logits(rough.values(), len(batch), "shortlist."))
        n_learned = next(iter(rough.values())).shape[1]
        tags = places_of(probabilities[:, :n_learned] >= self.weights["shortlist.bars"][:n_learned])
        values, words = list(self.all_signals(batch, rough, Shortlist(*tags)).values()), tags[1]
        logits = (self.weights["slopes"].take(words, axis=1) * values).sum(axis=0)
        probabilities[tags] = sigmoid(logits + self.weights["intercepts"][words])
        if not by_likelihood:
            return probabilities, None
        merit = rough[Screen.name] + np.float32(BELOW_ANY_LIKELIHOOD)
        merit[tags] = np.sum(values[len(rough) :], axis=0)
        return probabilities, merit

    def _distinctiveness(self, probabilities: np.ndarray) -> np.ndarray:
        return distinctiveness(probabilities, self.weights["priors"], self.members[0].settings)


def distinctiveness(
    probabilities: np.ndarray, priors: np.ndarray, settings: TrainingSettings
) -> np.ndarray:
    """Words that stand out from their usual frequency come first, the rarer the sooner.

    Next come other plausible words that are likelier here than in general. The places that are
    left go to common words: a guess at a rare one is nearly always wrong.
    Only the order of the result means anything.
    """
    if settings.model == "mixhier":
        return probabilities / priors  # The likelihood, up to a factor.
    stands_out = probabilities >= np.minimum(settings.distinctive_lift * priors, 0.5)
    lift = probabilities / priors**settings.distinctiveness
    is_plausible = probabilities > np.maximum(priors, PLAUSIBLE)
    return np.select(
        [stands_out, is_plausible], [2 + lift, 1 + probabilities], probabilities * priors
    )


def sigmoid(logits: np.ndarray) -> np.ndarray:
    odds_against = np.asarray(np.clip(logits, *LOGIT_RANGE))
    np.exp(np.negative(odds_against, out=odds_against), out=odds_against)
    odds_against += 1
    return np.reciprocal(odds_against, out=odds_against)


def logit(probabilities: np.ndarray) -> np.ndarray:
    probabilities = np.asarray(probabilities, np.float64).clip(1e-26, 1 - 2**-24)
    return np.log(probabilities) - np.log1p(-probabilities)


def strongest_first(*signals: Signals) -> np.ndarray:
    """The highest of some members' first signals, which are ridges."""
    return reduce(np.maximum, (next(iter(it.values())) for it in signals if it))


def _gated(signals: Signals) -> Signals:
    gated = (name for name in signals if name in GATED_BY_NEAREST)
    return {f"{name} by nearest": signals[name] * signals["nearest"] for name in gated}


def _best(signal: np.ndarray) -> np.ndarray:
    """How strongly each image suggests its best words: a tag must compete with those."""
    return np.take_along_axis(signal, best_columns(signal, N_RIVALS), axis=1).mean(axis=1)


def _rivals(signal: np.ndarray) -> np.ndarray:
    return np.broadcast_to(_best(signal)[:, None], signal.shape)


def _stacked(batches: list[np.ndarray]) -> np.ndarray:
    return batches[0] if len(batches) == 1 else np.concatenate(batches)
