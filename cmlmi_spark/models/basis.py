"""The bounded basis over which every word is expressed: the features, and some landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cmlmi_spark.features.registry import extractor
from cmlmi_spark.numerics.kernels import gaussian, squared_distances, squared_norms
from cmlmi_spark.workspace.arrays import Arrays
from cmlmi_spark.workspace.feature_store import Features, View


def strongest(views: Sequence[View]) -> list[View]:
    """The networks' views if there are any: hand-crafted ones would only dilute them."""
    return [view for view in views if extractor(view.extractor).network] or list(views)


def rooted(view: View, values: np.ndarray) -> np.ndarray:
    return np.sqrt(values) if extractor(view.extractor).square_root else values


@dataclass(frozen=True)
class Basis:
    arrays: Arrays
    gamma: float
    _norms: dict[View, np.ndarray] = field(default_factory=dict, init=False, compare=False)

    def points(self, view: View, values: np.ndarray) -> np.ndarray:
        """Centred, and scaled to a mean squared norm of 1."""
        return (rooted(view, values) - self.arrays[f"{view}.centre"]) * self.arrays[f"{view}.scale"]

    def values(self, view: View, points: np.ndarray) -> np.ndarray:
        """What `points` were made from, after any square root."""
        return points / self.arrays[f"{view}.scale"] + self.arrays[f"{view}.centre"]

    def landmarks(self, view: View) -> np.ndarray:
        return self.arrays[f"{view}.landmarks"]

    def distances(self, view: View, points: np.ndarray) -> np.ndarray:
        """To each landmark, squared. Their norms would cost one image more than its products do."""
        if view not in self._norms:
            self._norms[view] = squared_norms(self.landmarks(view))
        return squared_distances(points, self.landmarks(view), self._norms[view])

    def embed_regions(self, view: View, points: np.ndarray) -> np.ndarray:
        """Coordinates in which a linear machine is a kernel machine.

        points: (n_images, n_regions, n_dimensions). The last coordinate is a constant.
        """
        flat = points.reshape(-1, points.shape[2])
        kernel = gaussian(self.distances(view, flat), self.gamma)
        embedded = with_constant(kernel @ self.arrays[f"{view}.whitening"], flat)
        return embedded.reshape(*points.shape[:2], embedded.shape[1])


def joint_points(points: Sequence[np.ndarray]) -> np.ndarray:
    """Several views side by side, with the mean norm of one."""
    return np.hstack(points) / np.float32(len(points) ** 0.5)


def with_constant(*blocks: np.ndarray) -> np.ndarray:
    return np.hstack([*blocks, np.ones((len(blocks[0]), 1), np.float32)])


class Batch:
    """Some images, and what several learners compute of them."""

    def __init__(self, features: Features, basis: Basis) -> None:
        self.features, self.basis = features, basis
        self._points: dict[View, np.ndarray] = {}
        self._distances: dict[View, np.ndarray] = {}
        self._embeddings: dict[View, np.ndarray] = {}
        self._joint_embeddings: dict[tuple[tuple[View, ...], int], np.ndarray] = {}

    @classmethod
    def of_points(cls, points: Features, basis: Basis, embeddings: Features) -> "Batch":
        batch = cls(points, basis)
        batch._points, batch._embeddings = dict(points), dict(embeddings)
        return batch

    def __len__(self) -> int:
        return len(next(iter(self.features.values())))

    def points(self, view: View) -> np.ndarray:
        """(n_images, n_regions, n_dimensions)"""
        if view not in self._points:
            self._points[view] = self.basis.points(view, self.features[view])
        return self._points[view]

    def distances(self, view: View) -> np.ndarray:
        """From each whole image to each landmark, squared."""
        if view not in self._distances:
            self._distances[view] = self.basis.distances(view, self.points(view)[:, 0])
        return self._distances[view]

    def joint_distances(self, views: Sequence[View]) -> np.ndarray:
        total = sum(map(self.distances, views[1:]), self.distances(views[0]))
        return total / np.float32(len(views)) if len(views) > 1 else total

    def embedding(self, view: View) -> np.ndarray:
        """(n_images, n_regions, n_coordinates); a word's weights give its scores from these."""
        if view not in self._embeddings:
            points = self.points(view)
            if view.level == 1:
                kernel = gaussian(self.distances(view), self.basis.gamma)
                self._embeddings[view] = with_constant(kernel, points[:, 0])[:, None]
            else:
                self._embeddings[view] = self.basis.embed_regions(view, points)
        return self._embeddings[view]

    def joint_embedding(self, views: Sequence[View], n_coordinates: int) -> np.ndarray:
        """As `embedding`, for several whole views taken as one, with as many landmarks as fit."""
        points, key = [self.points(view)[:, 0] for view in views], (tuple(views), n_coordinates)
        n_landmarks = n_coordinates - 1 - sum(it.shape[1] for it in points)
        if len(views) == 1 and n_landmarks == len(self.basis.landmarks(views[0])):
            return self.embedding(views[0])[:, 0]
        if key not in self._joint_embeddings:
            kernel = gaussian(self.joint_distances(views)[:, :n_landmarks], self.basis.gamma)
            self._joint_embeddings[key] = with_constant(kernel, *points)
        return self._joint_embeddings[key]
