"""A segment's sketches: a few hundred bytes for each row, whose products measure likeness."""

import hashlib
from collections.abc import Sequence
from functools import cache

import numpy as np

from cmlmi_spark.index.manifest import Segment
from cmlmi_spark.storage import Folder
from cmlmi_spark.workspace.arrays import Arrays

ROWS_AT_ONCE = 512
"""As floats, so many stay in the processor's cache."""


def write_sketches(folder: Folder, sketches: np.ndarray) -> str:
    """The file is named for a digest of its values, since NumPy's files have no checksum."""
    name = f"index/sketches/{hashlib.sha256(sketches.data).hexdigest()[:32]}"
    Arrays(folder)[name] = sketches
    return f"{name}.npy"


def read_sketches(folder: Folder, segment: Segment) -> np.ndarray:
    """int8, (segment.contents, n_bytes), mapped into memory."""
    return Arrays(folder)[str(segment.sketches).removesuffix(".npy")]


class Sketches:
    """Those of an index. An entry is a place among the rows of all its segments."""

    def __init__(self, folder: Folder, segments: Sequence[Segment]) -> None:
        self._part = cache(lambda number: read_sketches(folder, segments[number]))
        self._starts = np.cumsum([0, *(segment.contents for segment in segments)])

    @property
    def parts(self) -> list[np.ndarray]:
        return list(map(self._part, range(len(self._starts) - 1)))

    def take(self, entries: np.ndarray) -> np.ndarray:
        """(n_entries, SKETCH_BYTES), of unit length: the pictures' alone."""
        from cmlmi_spark.models.heads.frozen_basis import SKETCH_BYTES

        points = np.zeros((len(entries), SKETCH_BYTES), np.float32)
        part_of = np.searchsorted(self._starts, entries, side="right") - 1
        for part in np.unique(part_of):
            own = part_of == part
            points[own] = self._part(int(part))[entries[own] - self._starts[part], :SKETCH_BYTES]
        return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)

    def cosines(self, direction: np.ndarray) -> np.ndarray:
        """Of every entry's angle with a direction."""
        from cmlmi_spark.models.heads.frozen_basis import SKETCH_LENGTH

        weights = (direction / max(np.linalg.norm(direction), 1e-12)).astype(np.float32)
        blocks = (
            part[start : start + ROWS_AT_ONCE, : len(weights)].astype(np.float32) @ weights
            for part in self.parts
            for start in range(0, len(part), ROWS_AT_ONCE)
        )
        return (np.concatenate(list(blocks)) / SKETCH_LENGTH).clip(-1, 1)


def cluster(points: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of up to `count` groups, the largest first, and in each the most typical first."""
    from sklearn.cluster import KMeans

    n_groups = min(count, len(np.unique(points, axis=0)))
    distances = KMeans(n_groups, n_init=1, random_state=0).fit_transform(points)
    order = np.argsort(distances.min(axis=1), kind="stable")
    groups = (order[distances.argmin(axis=1)[order] == group] for group in range(n_groups))
    return sorted(filter(len, groups), key=len, reverse=True)
