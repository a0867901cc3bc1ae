"""From features to probabilities: the members' signals, through one calibration."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cmlmi_spark.features.regions import NO_REGION
from cmlmi_spark.models.basis import Basis, Batch
from cmlmi_spark.models.learning.parts import subset
from cmlmi_spark.models.members.member import Evidence, Member
from cmlmi_spark.settings.training import TrainingSettings
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import Features, View

BATCH_BYTES = 2**28
# About what the scores of all regions, and their copies, take for one image and one word.
BYTES_A_SCORE = 300
N_RIVALS = 3
PLAUSIBLE = 0.2
# How far these are trusted depends on whether the word has an example like the image.
GATED_BY_NEAREST = "root of ridge", "name in deviations"


class Prediction(NamedTuple):
    """Each is (n_images, n_words)."""

    probabilities: np.ndarray
    distinctiveness: np.ndarray
    """Orders an image's words by how much likelier they are here than in general."""
    regions: np.ndarray
    """Places in BOXES, or NO_REGION."""


@dataclass(frozen=True)
class Scorer:
    members: tuple[Member, ...]
    basis: Basis
    weights: Arrays
    n_words: int

    @cached_property
    def views(self) -> list[View]:
        return sorted({view for member in self.members for view in member.views})

    @property
    def batch_size(self) -> int:
        return min(max(BATCH_BYTES // (BYTES_A_SCORE * self.n_words), 1), 256)

    def batches(self, features: Features) -> Iterator[tuple[slice, Features]]:
        for start in range(0, len(features[self.views[0]]), self.batch_size):
            rows = slice(start, start + self.batch_size)
            yield rows, subset(features, rows)

    def evidence(self, features: Features) -> Evidence:
        """A signal may stop short of the words that have no example."""
        batch = Batch(features, self.basis)
        signals: dict[str, np.ndarray] = {}
        details: dict[str, np.ndarray] = {}
        regions = None
        for member in self.members:
            evidence = member.score(self.weights, batch)
            signals |= evidence.signals
            details |= evidence.details
            regions = regions if evidence.regions is None else evidence.regions
        if self.members[0].settings.model == "fused":
            signals |= {f"rivals of {name}": _rivals(it) for name, it in signals.items()}
            for name, signal in (signals | details).items():
                if name in GATED_BY_NEAREST:
                    details[f"{name} by nearest"] = signal * signals["nearest"]
        return Evidence(signals | details, regions)

    def predict(self, features: Features) -> Prediction:
        predictions = [self._predict(batch) for _, batch in self.batches(features)]
        return Prediction(*map(np.concatenate, zip(*predictions, strict=True)))

    def _predict(self, features: Features) -> Prediction:
        evidence = self.evidence(features)
        signals = list(evidence.signals.values())
        logits = np.tile(self.weights["intercepts"], (len(signals[0]), 1))
        for signal, slopes in zip(signals, self.weights["slopes"], strict=True):
            logits[:, : signal.shape[1]] += signal * slopes[: signal.shape[1]]
        probabilities = sigmoid(logits)
        regions = np.full(logits.shape, NO_REGION, np.int8)
        if evidence.regions is not None:
            regions[:, : evidence.regions.shape[1]] = evidence.regions
        settings = self.members[0].settings
        if settings.model == "mixhier" and settings.mixhier.rank_by_likelihood:
            return Prediction(probabilities, np.sum(signals, axis=0), regions)
        merit = distinctiveness(probabilities, self.weights["priors"], settings)
        return Prediction(probabilities, merit, regions)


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
    return 1 / (1 + np.exp(-np.clip(logits, -60, 60)))


def _rivals(signal: np.ndarray) -> np.ndarray:
    """How strongly the image suggests its best words: a tag must compete with those."""
    count = min(N_RIVALS, signal.shape[1])
    best = np.partition(signal, -count, axis=1)[:, -count:].mean(axis=1, keepdims=True)
    return np.broadcast_to(best, signal.shape)
