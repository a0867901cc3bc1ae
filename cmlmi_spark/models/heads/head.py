"""One word's own file: a correction, and for a word that no training learned, its start too."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from cmlmi_spark.features.terms import name_terms, terms_of
from cmlmi_spark.features.text import TEXT
from cmlmi_spark.models.basis import Basis, Batch
from cmlmi_spark.models.boxes import RegionScores
from cmlmi_spark.models.heads.correction import Correction, Scored, linear_scores
from cmlmi_spark.models.heads.frozen_basis import NAME_VIEW, FrozenBasis
from cmlmi_spark.models.learning.example_shards import subset
from cmlmi_spark.models.scorer import logit, sigmoid
from cmlmi_spark.models.shortlist import Shortlist
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import Arrays, ArraysInMemory, read_bundle
from cmlmi_spark.workspace.feature_store import Features, View
from cmlmi_spark.workspace.formats import older_formats

IMAGES_AT_ONCE = 256
# A whole name in the text makes an image likely, though nothing else is in its favour.
NAMED = 7.5


class Head:
    """A start needs an image's features, so sketches shortlist the images that are worth it."""

    def __init__(self, basis: FrozenBasis, folder: Folder, name: str) -> None:
        self.basis, self._folder, self._name = basis, folder, name

    def __reduce__(self) -> tuple[Any, ...]:
        return Head, (self.basis, self._folder, self._name)

    @property
    def has_start(self) -> bool:
        """Otherwise it corrects the joint model's score, and keeps its thresholds and boxes."""
        return "weights" in self._gate

    @property
    def views(self) -> list[View]:
        if not self.has_start:
            return self.basis.sketch_views
        return sorted({*self.basis.whole_views, *self.basis.views})

    @property
    def cutoff(self) -> float:
        """An image that is neither shortlisted nor in the joint postings stays below this."""
        return float(self._gate["cutoff"])

    @property
    def thresholds(self) -> np.ndarray:
        return self._gate["thresholds"]

    def scores(self, sketches: np.ndarray) -> np.ndarray:
        """What the sketches alone say: rough logits, or how far a trained one is raised."""
        return linear_scores(self._gate["weights" if self.has_start else "added"], sketches)

    def shortlist(self, sketches: np.ndarray) -> np.ndarray:
        return self.scores(sketches) >= self._gate["bar"]

    def corrected(self, trained: np.ndarray, sketches: np.ndarray) -> np.ndarray:
        """From the joint model's probabilities."""
        return sigmoid(self._correction.logits(Scored(sketches, logit(trained)))).astype("f4")

    def probabilities(
        self,
        features: Features,
        sketches: np.ndarray,
        trained: np.ndarray,
        images: np.ndarray | slice = slice(None),
    ) -> np.ndarray:
        """Of some of the images. `trained` has the joint model's, which an own start ignores."""
        numbers, sketches = np.arange(len(sketches))[images], sketches[images]
        if not self.has_start:
            return self.corrected(trained[images], sketches)
        rough = self.scores(sketches)
        probabilities = np.minimum(sigmoid(rough), 0.999 * self.cutoff).astype(np.float32)
        passed = np.flatnonzero(rough >= self._gate["bar"])
        for start in range(0, len(passed), IMAGES_AT_ONCE):
            rows = passed[start : start + IMAGES_AT_ONCE]
            logits = self._start(subset(features, numbers[rows]), sketches[rows])
            if "factor" in self._gate:  # Format 2's heads have no correction.
                logits = self._correction.logits(Scored(sketches[rows], logits))
            probabilities[rows] = sigmoid(logits)
        return probabilities

    def locate(self, features: Features, image: int) -> RegionScores | None:
        if "cascade.alphas" not in self._weights:
            return None
        batch = self._batch(subset(features, slice(image, image + 1)))
        return self.basis.cascade.locate(self._weights, batch, 0, np.zeros(1, np.intp))

    def name_matches(self, terms: "scipy.sparse.csr_array") -> np.ndarray:
        """(n_texts,): how much of the word's best name each text has."""
        return best_match(terms, self._names) if self._names.shape[0] else np.zeros(terms.shape[0])

    @cached_property
    def _names(self) -> "scipy.sparse.csr_array":
        return name_terms(self._gate["names"].tolist() if "names" in self._gate else [])

    def _start(self, features: Features, sketches: np.ndarray) -> np.ndarray:
        weights = self._weights
        batch = self._batch(features)
        signals = [np.zeros((len(batch), 0))]
        if "name" in weights:
            signals.append(batch.points(NAME_VIEW)[:, 0] @ weights["name"])
        if "sketch" in weights:
            signals.append(linear_scores(weights["sketch"], sketches))
        if "ridge" in weights:
            signals += older_formats("heads").ridge_signals(self.basis, weights, batch)
        if "cascade.alphas" in weights:
            signals += cascade_signals(self.basis, weights, batch).values()
        standard = standardised(np.column_stack(signals), weights["scales"])
        named = name_logits(self.name_matches(terms_of(features[TEXT]))) if TEXT in features else 0
        return standard @ weights["slopes"][:-1] + weights["slopes"][-1] + named

    def _batch(self, features: Features) -> Batch:
        return Batch(features, Basis(self._weights, self.basis.scales.gamma))

    @cached_property
    def _correction(self) -> Correction:
        return Correction(*map(self._gate.__getitem__, Correction._fields))

    @cached_property
    def _gate(self) -> dict[str, np.ndarray]:
        """Most images go no further, so the rest of the file is read only when one does."""
        return read_bundle(self._folder, self._name, "gate/")

    @cached_property
    def _weights(self) -> Arrays:
        arrays = read_bundle(self._folder, self._name, "weights/")
        for view in (it for it in self.basis.whole_views if f"{it}.own" in arrays):
            shared = self.basis.arrays[f"{view}.background"][arrays["background"], 0]
            arrays[f"{view}.landmarks"] = np.vstack([shared, arrays[f"{view}.own"]], dtype="f4")
        return ArraysInMemory(arrays, behind=self.basis.arrays)


def cascade_signals(basis: FrozenBasis, weights: Arrays, batch: Batch) -> dict[str, np.ndarray]:
    scores = basis.cascade.score(weights, batch).signals
    coarse = {name: signal.ravel() for name, signal in scores.items()}
    every_image = Shortlist(np.arange(len(batch)), np.zeros(len(batch), np.intp))
    return coarse | basis.cascade.refine(weights, batch, every_image, coarse)


def best_match(terms: "scipy.sparse.csr_array", names: "scipy.sparse.csr_array") -> np.ndarray:
    shared = np.unique(names.indices)
    return (terms[:, shared] @ names[:, shared].toarray().T).max(axis=1)


def name_logits(matches: np.ndarray) -> np.ndarray:
    """A name counts nearly in full when only its ending differs, and hardly for a few letters."""
    return NAMED * sigmoid(12 * (matches - 0.55)) * (matches > 0)


def standardised(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """In deviations from the background. Far from it, a step counts for less.

    values: (n_images, n_signals); scales: (2, n_signals), the means and deviations.
    """
    return 4 * np.arcsinh((values - scales[0]) / scales[1] / 4)
