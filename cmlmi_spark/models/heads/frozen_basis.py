"""The frozen basis: all that heads share. It is made without labels, and never changes."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from cmlmi_spark.errors import InputError
from cmlmi_spark.features.extractors.siglip import embed_words
from cmlmi_spark.features.patch_clusters import SHAPES
from cmlmi_spark.features.registry import whole_views
from cmlmi_spark.features.terms import folded, terms_of, weighed
from cmlmi_spark.features.text import TEXT
from cmlmi_spark.models.basis import Basis, joint_points, strongest
from cmlmi_spark.models.heads.correction import linear_scores
from cmlmi_spark.models.members.cascade import Cascade
from cmlmi_spark.models.members.registry import cascade_name, make_members
from cmlmi_spark.models.members.word_names import VIEW as NAME_VIEW
from cmlmi_spark.settings.sections import FeatureSettings, TrainingSettings
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import Features, View

SKETCH_BYTES = 256
# A sketch's variance is spread evenly, so at this length a byte holds four deviations.
SKETCH_LENGTH = 500
LEAST_SHRINKAGE, WHITENING_POWER = 0.15, 1.5
LEAST_SHORTLIST, SHORTLIST_A_MATCH = 1000, 3


class FrozenBasis:
    """Its arrays are each view's scale, the sketches' projection, and two samples of images.

    The background is a few hundred, held whole, and stands for "anything else". The sample is
    larger, and held as sketches.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self.arrays = folder, Arrays(folder)
        stored = folder.read_json("basis.json")
        self.n_images: int = stored["images"]
        self.features = FeatureSettings.model_validate(stored["features"])
        self.settings = TrainingSettings.model_validate(stored["training"])
        self.scales = Basis(self.arrays, self.settings.kernel.gamma)

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenBasis, (self.folder,)

    @cached_property
    def sample(self) -> list[str]:
        """The background comes first."""
        return self.arrays["sample"].astype(str).tolist()

    @property
    def background(self) -> list[str]:
        return self.sample[: len(self.arrays[f"{self.sketch_views[0]}.background"])]

    @cached_property
    def cascade(self) -> Cascade:
        name = cascade_name(self.features, self.settings)
        [member] = make_members([name], self.features, self.settings)
        assert isinstance(member, Cascade)
        return member

    @cached_property
    def whole_views(self) -> list[View]:
        return whole_views(self.features)

    @cached_property
    def sketch_views(self) -> list[View]:
        return strongest(self.whole_views)

    @cached_property
    def views(self) -> list[View]:
        """All that a new word is learned from."""
        return sorted({*self.sketch_views, *self.cascade.views})

    @property
    def embeds_words(self) -> bool:
        return NAME_VIEW in self.sketch_views

    @property
    def knows_names(self) -> bool:
        """Whether a word needs no example."""
        return self.embeds_words or bool(self.settings.text_columns)

    def sketch(self, features: Features) -> np.ndarray:
        """(n_images, SKETCH_BYTES) of int8, all of one length: products measure likeness.

        With text columns, as many bytes again follow for the text, and are zeros if there is none.
        """
        pictures = self.sketch_points(self.whole_points(features))
        return self.with_texts(pictures, features.get(TEXT, [""] * len(pictures)))

    def with_texts(self, pictures: np.ndarray, texts: Iterable[str]) -> np.ndarray:
        if not self.settings.text_columns:
            return pictures
        terms = weighed(terms_of(texts), self.arrays["text.rarity"])
        return np.hstack([pictures, _as_bytes(folded(terms, SKETCH_BYTES))])

    def points(self, view: View, values: np.ndarray) -> np.ndarray:
        return values if view == SHAPES else self.scales.points(view, values)

    def whole_points(self, features: Features) -> np.ndarray:
        return joint_points([self.points(it, features[it])[:, 0] for it in self.sketch_views])

    def sketch_points(self, points: np.ndarray) -> np.ndarray:
        # In float32, the size of the batch could change which way a value is rounded.
        return _as_bytes(points.astype(np.float64) @ self.arrays["projection"])

    @cached_property
    def axes(self) -> np.ndarray:
        """(n_bytes, n_bytes): sketches times these have a mean squared norm of 1.

        They stress what is rare in the collection. A training has seen much of what is common, so
        one more answer says little about that.
        """
        sketches = self.arrays["sketches"].astype(np.float64)
        variances, axes = np.linalg.eigh(sketches.T @ sketches / len(sketches))
        shrinkage = (LEAST_SHRINKAGE + len(axes) / len(sketches)) * variances.mean() + 1e-6
        gains = (variances + shrinkage) ** -WHITENING_POWER
        return axes * np.sqrt(gains / max(gains @ variances, 1e-6))

    def bar(self, weights: np.ndarray, prior: float = 0) -> float:
        """The linear score from which a word with that share of the images shortlists a sketch."""
        scores = np.sort(linear_scores(weights, self.arrays["sketches"]))[::-1]
        share = LEAST_SHORTLIST / self.n_images + SHORTLIST_A_MATCH * prior
        place = max(int(share * len(scores)), 1)
        return scores[place - 1 : place + 1].mean() if place < len(scores) else -np.inf

    def text_weights(self, text: str) -> np.ndarray:
        """On the points of SigLIP's view: how well an image matches the text."""
        if not self.embeds_words:
            raise InputError("Only a workspace with --preset best can match images to text.")
        return embed_words([text], self.features)[0] / self.arrays[f"{NAME_VIEW}.scale"]

    def text_direction(self, text: str) -> np.ndarray:
        """The same on sketches, of unit length."""
        return self.on_sketches(self.text_weights(text))

    def on_sketches(self, text_weights: np.ndarray) -> np.ndarray:
        blocks = [
            text_weights if view == NAME_VIEW else np.zeros_like(self.arrays[f"{view}.scale"])
            for view in self.sketch_views
        ]
        direction = np.concatenate(blocks) @ self.arrays["projection"]
        return (direction / np.linalg.norm(direction)).astype(np.float32)


def _as_bytes(points: np.ndarray) -> np.ndarray:
    points *= SKETCH_LENGTH / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)
    return points.round().clip(-127, 127).astype(np.int8)
