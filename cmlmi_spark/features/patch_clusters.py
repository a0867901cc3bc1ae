"""Regions that follow the picture: clusters of a network's patches that look alike.

An image's *shapes* say where they lie. They are the height and width of its grid of patches, and
then each patch's region, row by row, padded with -1.
"""

import math

import numpy as np

from cmlmi_spark.features.regions import REGIONS, pooling_matrix
from cmlmi_spark.numerics.grouping import ward_clusters
from cmlmi_spark.workspace.feature_store import View

CLUSTERED = 4
"""Their level, which follows the three grids."""
SHAPES = View("shapes", 1)

# How much it parts two patches to lie a side of the image apart; looks part them by up to 2.
DISTANCE_WEIGHT = 0.3
# Every edge of every grid's cells is a multiple of an eighth.
GRID_CANVAS = 8


def cluster_patches(patches: np.ndarray, height: int, width: int, n_regions: int) -> np.ndarray:
    """Each patch's region, by Ward's method. patches: (height * width, n_dimensions)"""
    places = np.indices((height, width), np.float32).reshape(2, -1).T / math.sqrt(height * width)
    looks = patches / np.linalg.norm(patches, axis=1, keepdims=True)
    return ward_clusters(np.hstack([looks, DISTANCE_WEIGHT * places]), n_regions)


def cluster_pooling(regions: np.ndarray, n_regions: int) -> np.ndarray:
    """Averages patches over each region: (n_regions, n_patches). Spare regions repeat the last."""
    members = np.minimum(np.arange(n_regions), regions.max())[:, None] == regions
    return (members / members.sum(axis=1, keepdims=True)).astype(np.float32)


def pack_shapes(regions: np.ndarray, height: int, width: int, n_patches: int) -> np.ndarray:
    """Of one length for every grid of about `n_patches`, whose sides were rounded."""
    shapes = np.full(2 + n_patches + 2 * math.isqrt(n_patches), -1, np.float32)
    shapes[: 2 + len(regions)] = height, width, *regions
    return shapes


def region_map(shapes: np.ndarray) -> np.ndarray:
    """(height, width): each patch's region."""
    height, width = shapes[:2].astype(int)
    return shapes[2 : 2 + height * width].astype(np.intp).reshape(height, width)


def region_masks(level: int, shapes: np.ndarray | None, n_regions: int) -> np.ndarray:
    """(n_regions, height, width): where one image's regions lie. A grid needs no `shapes`."""
    if level == CLUSTERED and shapes is not None:
        return region_map(shapes) == np.arange(n_regions)[:, None, None]
    cells = pooling_matrix(REGIONS[level], GRID_CANVAS, GRID_CANVAS) > 0
    return cells.reshape(n_regions, GRID_CANVAS, GRID_CANVAS)
