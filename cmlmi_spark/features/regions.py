"""The regions of each level, as (left, top, right, bottom) in fractions of the image."""

from functools import cache

import numpy as np

Box = tuple[float, float, float, float]


def _cells(side: float, corners: list[tuple[float, float]]) -> tuple[Box, ...]:
    return tuple((left, top, left + side, top + side) for left, top in corners)


def _grid(count: int) -> list[tuple[float, float]]:
    return [(column / count, row / count) for row in range(count) for column in range(count)]


REGIONS: dict[int, tuple[Box, ...]] = {
    1: _cells(1.0, _grid(1)),
    2: _cells(1 / 2, [*_grid(2), (1 / 4, 1 / 4)]),
    # The five overlapping cells lie on the quadrants' centres and on the image's.
    3: _cells(1 / 4, [*_grid(4), *((x + 1 / 8, y + 1 / 8) for x, y in _grid(2)), (3 / 8, 3 / 8)]),
}

BOXES: tuple[Box, ...] = (*REGIONS[1], *REGIONS[2], *REGIONS[3])
"""Every region. Predictions and the index name a region by its place here."""

NO_REGION = -1


def first_region(level: int) -> int:
    """Where a level starts in BOXES."""
    return sum(len(REGIONS[coarser]) for coarser in range(1, level))


def box_of(region: int) -> Box | None:
    return None if region == NO_REGION else BOXES[region]


def subdivide(boxes: tuple[Box, ...], count: int) -> tuple[Box, ...]:
    """Each box's count x count cells, row by row."""
    return tuple(
        (
            left + x * (right - left),
            top + y * (bottom - top),
            left + (x + 1 / count) * (right - left),
            top + (y + 1 / count) * (bottom - top),
        )
        for left, top, right, bottom in boxes
        for x, y in _grid(count)
    )


@cache
def pooling_matrix(boxes: tuple[Box, ...], height: int, width: int) -> np.ndarray:
    """Averages a grid of cells over each box; a cell on an edge counts by its share inside.

    Returns (n_boxes, height * width).
    """
    left, top, right, bottom = np.array(boxes).T
    weights = _overlap(top, bottom, height)[:, :, None] * _overlap(left, right, width)[:, None, :]
    weights = weights.reshape(len(boxes), -1)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _overlap(starts: np.ndarray, ends: np.ndarray, count: int) -> np.ndarray:
    edges = np.linspace(0, 1, count + 1)
    lengths = np.minimum(ends[:, None], edges[1:]) - np.maximum(starts[:, None], edges[:-1])
    return lengths.clip(min=0)


def pool(maps: np.ndarray, boxes: tuple[Box, ...]) -> np.ndarray:
    """maps: (..., height, width). Returns each map's mean in each box, (..., n_boxes)."""
    *leading, height, width = maps.shape
    means = maps.reshape(-1, height * width) @ pooling_matrix(boxes, height, width).T
    return means.reshape(*leading, len(boxes))


def histograms(codes: np.ndarray, n_codes: int, boxes: tuple[Box, ...]) -> np.ndarray:
    """codes: (height, width). Returns each code's share of each box, (n_boxes, n_codes)."""
    edges = np.rint(np.array(boxes) * np.tile(codes.shape[::-1], 2)).astype(int)
    crops = (codes[top:bottom, left:right].ravel() for left, top, right, bottom in edges)
    return np.array([np.bincount(it, minlength=n_codes) / it.size for it in crops], np.float32)
