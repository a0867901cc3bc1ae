"""How alike images look, from signatures that are small enough to hold for millions.

Each bit tells on which side of a random plane an image lies, so the share of bits that differ is
the angle between two images, over pi.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cmlmi_spark.models.basis import Basis, joint_points
from cmlmi_spark.models.learning.example_shards import (
    ShardExamples,
    TaskShare,
    divide,
    read_part,
    subset,
)
from cmlmi_spark.models.learning.pool import fit_scaling
from cmlmi_spark.numerics.seeds import generator
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.workspace.arrays import ArraysInMemory
from cmlmi_spark.workspace.feature_store import Features, FeatureStore, View

BITS = 1024
IMAGES_FOR_SCALES = 256
IMAGES_A_TASK = 50_000
NEAR_COPY = 0.95
"""The cosine from which two images count as one picture."""
MOST_CELLS = 2048
IMAGES_AT_ONCE = 2**14
ONES_IN_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, np.uint8)


def signatures_of(
    runner: Runner,
    store: FeatureStore,
    views: Sequence[View],
    pieces: Sequence[ShardExamples],
    by_details: bool = False,
) -> np.ndarray:
    """(n_images, BITS / 8). The first images must be a fair sample.

    `by_details` discounts the ways in which the images mostly differ, such as their subject.
    """
    [first] = divide([it.keeping(it.rows < IMAGES_FOR_SCALES) for it in pieces], 1)
    sign = partial(_sign, store, views, *_planes(store, views, first, by_details))
    n_images = sum(len(it.rows) for it in pieces)
    parts = divide(pieces, max(runner.n_cores, n_images // IMAGES_A_TASK))
    signatures = np.empty((n_images, BITS // 8), np.uint8)
    for part in runner.map("Comparing the images", sign, parts):
        for rows, bits in part:
            signatures[rows] = bits
    return signatures


def likeness(signatures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(n_signatures, n_others) of cosines."""
    signs = [np.unpackbits(it, axis=1) * np.float32(2) - 1 for it in (signatures, others)]
    agreement = signs[0] @ signs[1].T
    agreement *= np.float32(np.pi / 2 / BITS)
    return np.sin(agreement, out=agreement)


def near_copies(signatures: np.ndarray) -> np.ndarray:
    """(2, n_pairs): enough pairs to link each set of near copies.

    Sorted by any four bytes, near copies often lie side by side. Among a million images, one
    pair in a hundred that is only just alike enough does so in none of the orders.
    """
    most_bits, found = BITS * np.arccos(NEAR_COPY) / np.pi, [np.zeros((2, 0), np.intp)]
    for keys in signatures.view("<u4").T:
        order = np.argsort(keys, kind="stable")
        for start in range(0, len(order), IMAGES_AT_ONCE):
            rows = order[start : start + IMAGES_AT_ONCE + 1]
            some = signatures[rows]
            is_near = ONES_IN_BYTE[some[:-1] ^ some[1:]].sum(axis=1) <= most_bits
            found.append(np.array([rows[:-1][is_near], rows[1:][is_near]]))
    return np.hstack(found)


def look_alike_cells(signatures: np.ndarray, sizes: Sequence[int]) -> dict[int, np.ndarray]:
    """For each mean size that needs few enough cells: each image's nearest among the first ones."""
    counts = {it: len(signatures) // it for it in sizes if len(signatures) // it <= MOST_CELLS}
    cells = {size: np.empty(len(signatures), np.int32) for size in counts}
    for start in range(0, len(signatures), IMAGES_AT_ONCE) if counts else ():
        rows = slice(start, start + IMAGES_AT_ONCE)
        cosines = likeness(signatures[rows], signatures[: max(counts.values())])
        for size, count in counts.items():
            cells[size][rows] = cosines[:, :count].argmax(axis=1)
    return cells


def _planes(
    store: FeatureStore, views: Sequence[View], part: TaskShare, by_details: bool
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The views' scales, and the planes' normals: (n_dimensions, BITS)."""
    [(rows, features)] = read_part(store, part, views, at_least=IMAGES_FOR_SCALES)
    basis = Basis(ArraysInMemory({}), gamma=0)
    features = subset(features, np.argsort(rows))
    for view in views:
        fit_scaling(basis, view, features[view])
    points = _points(basis, views, features)
    planes = generator(0, "planes").standard_normal((points.shape[1], BITS), np.float32)
    if by_details:
        _, spreads, axes = np.linalg.svd(points, full_matrices=False)
        # Further down, an axis only tells one image of the sample from the rest.
        discounts = 1 - np.minimum(1, spreads[len(spreads) // 4] / (spreads + 1e-9))
        planes -= axes.T * discounts @ (axes @ planes)
    names = (f"{view}.{name}" for view in views for name in ("centre", "scale"))
    return {name: basis.arrays[name] for name in names}, planes


def _sign(
    store: FeatureStore,
    views: Sequence[View],
    scales: dict[str, np.ndarray],
    planes: np.ndarray,
    part: TaskShare,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """A shard at a time, so that no division of the work changes how a sum is rounded."""
    basis = Basis(ArraysInMemory(scales), gamma=0)
    return [
        (rows, np.packbits(_points(basis, views, features) @ planes > 0, axis=1))
        for rows, features in read_part(store, part, views)
    ]


def _points(basis: Basis, views: Sequence[View], features: Features) -> np.ndarray:
    return joint_points([basis.points(view, features[view])[:, 0] for view in views])
